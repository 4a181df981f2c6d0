"""What training programs do to files. Each act takes a folder that `fill` has filled, and checks
that its change shows."""

import contextlib
import ctypes
import glob
import multiprocessing
import os
import shlex
import shutil
import sqlite3
import subprocess
from pathlib import Path

# Over the size up to which the mirror copies a file before anyone writes to it.
OLD = b"old" * 350_000
_GIT = "git -c user.name=a -c user.email=a@example.org"
_FILES = (
    "run/a.pt run/sub/b.pt rotated/1.pt rotated/2.pt replaced.pt best.pt previous/a.pt moved/a.bin "
    "target.pt tokens.bin array.npy model.safetensors weights.h5 stale/a.pt copied.bin mode.bin "
    "shell_mode.bin native.bin native_mode.bin cut.bin linked.bin frozen/weights.pt edited.txt"
)
ACTS = {}


def fill(folder):
    for name, content in (
        *((name, OLD) for name in _FILES.split()),
        *((f"samples/{number}", b"old") for number in range(210)),
        ("log.txt", b"old\n"),
        ("repo/code.py", b"old\n"),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "latest").symlink_to("rotated/2.pt")
    (folder / "alias.pt").symlink_to("target.pt")
    for name in ("plain.db", "uri.db"):
        with contextlib.closing(sqlite3.connect(folder / name)) as database, database:
            database.execute("create table runs as select ? as weights", [OLD])
    _shell(f"git init -q --template= . && git add -A && {_GIT} commit -qm old", folder / "repo")


def _act(function):
    ACTS[function.__name__] = function
    return function


def _shell(command, folder):
    line = f"cd {shlex.quote(str(folder))} && {command}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    if done.returncode:
        raise OSError(done.stderr)
    return done.stdout


def _is_new(file):
    assert Path(file).read_bytes()[:3] != b"old"


def _weights():
    import torch

    return {"weights": torch.ones(2)}


@_act
def read_everything(folder):
    names = [name for _, _, names in os.walk(folder) for name in names]
    assert len(names) > 230
    assert len(list(Path(folder).rglob("2??"))) >= 10
    assert Path(folder, "latest").read_bytes() == OLD


@_act
def clear_output(folder):
    shutil.rmtree(f"{folder}/run")
    os.makedirs(f"{folder}/run")


@_act
def rotate(folder):
    import torch

    for file in sorted(glob.glob(f"{folder}/rotated/*.pt"))[:-1]:
        os.remove(file)
    torch.save(_weights(), f"{folder}/rotated/3.pt")
    assert sorted(os.listdir(f"{folder}/rotated")) == ["2.pt", "3.pt"]


@_act
def replace(folder):
    Path(folder, "new.tmp").write_text("new")
    os.replace(f"{folder}/new.tmp", f"{folder}/replaced.pt")
    _is_new(f"{folder}/replaced.pt")


@_act
def torch_save(folder):
    import torch

    torch.save(_weights(), file := Path(folder).resolve() / "best.pt")
    _is_new(file)


@_act
def back_up(folder):
    os.rename(f"{folder}/previous", f"{folder}/previous.old")
    os.makedirs(f"{folder}/previous")
    Path(folder, "previous.old/a.pt").write_text("new")


@_act
def move(folder):
    shutil.move(f"{folder}/moved/a.bin", f"{folder}/a.bin")
    assert os.listdir(f"{folder}/moved") == []


@_act
def relink(folder):
    os.remove(f"{folder}/latest")
    os.symlink("best.pt", f"{folder}/latest")


@_act
def write_through_link(folder):
    Path(folder, "alias.pt").write_text("new")
    _is_new(f"{folder}/target.pt")


@_act
def write_through_hard_link(folder):
    os.link(f"{folder}/linked.bin", f"{folder}/second.bin")
    Path(folder, "second.bin").write_text("new")


@_act
def append(folder):
    with open(f"{folder}/log.txt", "a") as log:
        log.write("new\n")
    assert Path(folder, "log.txt").read_text() == "old\nnew\n"


@_act
def truncate(folder):
    os.truncate(f"{folder}/cut.bin", 0)
    _is_new(f"{folder}/cut.bin")


@_act
def memmap(folder):
    import numpy

    tokens = numpy.memmap(f"{folder}/tokens.bin")
    tokens[:3] = 7
    tokens.flush()
    assert Path(folder, "tokens.bin").read_bytes() == b"\7\7\7" + OLD[3:]


@_act
def numpy_save(folder):
    import numpy

    numpy.save(f"{folder}/array.npy", numpy.ones(2))
    _is_new(f"{folder}/array.npy")


@_act
def safetensors_save(folder):
    from safetensors.torch import save_file

    save_file(_weights(), f"{folder}/model.safetensors")
    _is_new(f"{folder}/model.safetensors")


@_act
def hdf5(folder):
    import h5py

    with h5py.File(f"{folder}/weights.h5", "w") as file:
        file["weights"] = 1
    _is_new(f"{folder}/weights.h5")


def _delete_rows(*address, **keys):
    with contextlib.closing(sqlite3.connect(*address, **keys)) as database, database:
        assert database.execute("delete from runs").rowcount == 1


@_act
def sqlite(folder):
    _delete_rows(f"{folder}/plain.db")


@_act
def sqlite_uri(folder):
    _delete_rows(f"file:{folder}/uri.db?mode=rwc", uri=True)


@_act
def change_mode(folder):
    os.chmod(f"{folder}/mode.bin", 0o400)
    os.utime(f"{folder}/mode.bin", (1, 1))


@_act
def freeze_folder(folder):
    os.chmod(f"{folder}/frozen", 0o555)


def _cache_sample(folder):
    Path(folder, "samples/0").write_text("new")
    Path(folder, "samples/cached").write_text("new")


@_act
def spawned_worker(folder):
    with multiprocessing.get_context("spawn").Pool(1) as workers:
        workers.apply(_cache_sample, [folder])
    _is_new(f"{folder}/samples/0")


@_act
def native_write(folder):
    libc = ctypes.CDLL(None, use_errno=True)
    if (file := libc.open(os.fsencode(f"{folder}/native.bin"), os.O_WRONLY)) < 0:
        raise OSError(ctypes.get_errno(), "open")
    os.write(file, b"new")
    os.close(file)
    _is_new(f"{folder}/native.bin")


@_act
def native_mode_by_descriptor(folder):
    with open(f"{folder}/native_mode.bin", "rb") as file:
        ctypes.CDLL(None).fchmod(file.fileno(), 0o400)


@_act
def shell_remove(folder):
    _shell("rm -r stale/*", folder)
    assert os.listdir(f"{folder}/stale") == []


@_act
def shell_copy(folder):
    _shell("cp /bin/sh copied.bin", folder)
    _is_new(f"{folder}/copied.bin")


@_act
def shell_edit(folder):
    _shell("echo new > edited.txt && sed -i s/new/newer/ edited.txt", folder)
    assert Path(folder, "edited.txt").read_text() == "newer\n"


@_act
def shell_change_mode(folder):
    _shell("chmod 400 shell_mode.bin; touch shell_mode.bin; chmod -R go= .", folder)


@_act
def git_commit(folder):
    commit = f"echo new > code.py && git add -A && {_GIT} commit -qm new"
    assert _shell(f"{commit} && git log --format=%s", f"{folder}/repo") == "new\nold\n"
