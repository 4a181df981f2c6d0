"""Things that training programs do to files, in each kind of place, under each guard, as root and
as a plain user. No original may change."""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from guarded_starts import start, state_of
from support import REPOSITORY, need

_PROGRAM = REPOSITORY / "tests/projects/guard"
_ACTS = runpy.run_path(str(_PROGRAM / "acts.py"))
_PLAIN_USER = 4242
# The mirror cannot lead a path that is written into the program to a copy.
_WRITTEN_IN = {"written in", "shared memory"}
# These write from native code that no Python hook sees, to a file that is too large to copy ahead.
_UNSEEN = {"native_write", "shell_copy", "shell_edit", "shell_change_mode", "git_commit"}
_UNSEEN |= {"shell_remove"}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    _ACTS["fill"](folder := tmp_path_factory.mktemp("filled"))
    return folder


@pytest.fixture
def tops():
    """Not pytest's folder, which another user cannot enter."""
    with contextlib.ExitStack() as stack:
        parents = (None, "/var/tmp", "/dev/shm")
        yield [Path(stack.enter_context(tempfile.TemporaryDirectory(dir=p))) for p in parents]


def _cases():
    for guard in ("overlay", "supervised", "landlock"):
        for user in ("root", "plain"):
            is_usual = (guard, user) in (("overlay", "plain"), ("supervised", "root"))
            yield pytest.param(guard, user, marks=[] if is_usual else pytest.mark.long)


@pytest.mark.parametrize(("guard", "user"), list(_cases()))
def test_no_original_changes(guard, user, filled, tops):
    need(os.geteuid() == 0, "the right to mount and to change user")
    top, system, memory = tops
    project = shutil.copytree(_PROGRAM, top / "my project")
    # How the program names each place, and where it really is.
    places = {
        "project": ("out", project / "out"),
        "project as TORCH_HOME": ("models", project / "models"),
        "beside the project": ("../runs", top / "runs"),
        "argument": ("OUT", top / "argument"),
        "home cache": ("~/.cache/mine", top / "home/.cache/mine"),
        "HF_HOME": ("$HF_HOME/runs", top / "hf/runs"),
        "download cache": ("$HF_HOME/hub/models--a--b", top / "hf/hub/models--a--b"),
        "behind a link": ("linked", system / "data"),
        "around a mount": ("$SCRATCH", top / "scratch"),
        "a mount": ("$SCRATCH/mounted", system / "mounted"),
        "written in": (str(top / "elsewhere"), top / "elsewhere"),
        "shared memory": (str(memory / "runs"), memory / "runs"),
    }
    binds = [(system / "mounted", top / "scratch/mounted")]
    if guard == "landlock":  # it is not chosen while there are files in shared memory
        del places["shared memory"]
        binds.append((memory, "/dev/shm"))
    for _, folder in places.values():
        shutil.copytree(filled, folder, symlinks=True)
    (project / "linked").symlink_to(system / "data")
    (top / "scratch/mounted").mkdir()
    (project / "places.json").write_text(json.dumps({k: name for k, (name, _) in places.items()}))
    owner = _PLAIN_USER if user == "plain" else None
    if owner:
        subprocess.run(["chown", "-hR", f"{owner}:{owner}", *tops], check=True)
    variables = {"HOME": top / "home", "HF_HOME": top / "hf", "SCRATCH": top / "scratch"}
    before = state_of(top, system, *memory.iterdir())

    ran = start(
        project,
        "everywhere.py",
        f"--out={top / 'argument'}",
        guard=guard,
        user=owner,
        binds=binds,
        env=variables | {"XDG_CACHE_HOME": "", "PYTHONDONTWRITEBYTECODE": 1},
    )

    after = state_of(top, system, *memory.glob("runs"))
    changed = {path for path in before | after if before.get(path) != after.get(path)}
    if guard == "landlock":  # alone, it cannot keep a shell's `touch` from a file's time
        changed -= {
            p for p in changed if p.name == "shell_mode.bin" and before[p][:4] == after[p][:4]
        }
    assert changed == set()
    assert (ran.guard, ran.failure) == (guard, None)
    acts = [json.loads(line)[1:] for line in ran.lines if line.startswith('["act"')]
    assert len(acts) == len(places) * len(_ACTS["ACTS"])
    # Refusing everything would keep the files too, so each act must work wherever it can.
    failed = [
        act for act in acts if act[2] != "done" and not _may_be_refused(guard, user, *act[:2])
    ]
    assert not failed, "\n".join(map(str, failed))
    if guard != "overlay":
        assert f"refused a write to {top}/" in ran.notes["write_refused"]


def _may_be_refused(guard, user, place, act):
    if act == "read_everything":
        return False
    if guard == "overlay":
        return user == "plain" and place == "around a mount"
    return place in _WRITTEN_IN or (guard == "landlock" and act in _UNSEEN)
