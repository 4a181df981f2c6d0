"""A script's trials leave the user's files as they were, under either guard."""

import functools
import http.server
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
import torch

from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure

pytestmark = pytest.mark.xdist_group("scripts")


def state_of(folder):
    return {
        path: (path.stat().st_mode, path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns))
        for path in folder.rglob("*")
    }


@pytest.fixture(params=["overlay", "mirror"])
def guarded(request, project_of, tmp_path_factory, monkeypatch):
    if request.param == "mirror":
        monkeypatch.setenv("BATCHFIT_FILE_GUARD", "mirror")
        return request.param, project_of()
    mount = "mount -t overlay -o lowerdir=a,upperdir=b,workdir=c,userxattr overlay a"
    command = f"mkdir a b c && unshare -Urm {mount}"
    if subprocess.run(command, shell=True, cwd=tmp_path_factory.mktemp("mount")).returncode:
        pytest.skip("this system permits no overlay")
    return request.param, project_of()


def test_every_kind_of_write_is_undone_and_each_trial_starts_alike(guarded, tmp_path):
    name, project = guarded
    torch.save({"epoch": 0, "weights": torch.zeros(2**19)}, tmp_path / "last.pt")
    (project.root / "runs/0").mkdir(parents=True, exist_ok=True)
    (project.root / "large.bin").write_bytes(bytes(2**21))
    for file in ("train.log", "stale.txt", "notes.txt", "runs/0/events"):
        (project.root / file).write_text("first\n")
    before = state_of(project.root.parent), state_of(tmp_path)
    with project.bench(["--habit", "writing", f"--out={tmp_path}"]) as bench:
        bench.load()
        for size in (8, 32):
            bench.warm_up(Point(size, "as-is"), 1, "search")
            assert (state_of(project.root.parent), state_of(tmp_path)) == before
        assert bench.model.file_guard == name
    assert (state_of(project.root.parent), state_of(tmp_path)) == before


def test_a_download_is_made_once_and_other_output_is_not_kept(guarded, tmp_path):
    (tmp_path / "set.bin").write_bytes(bytes(2**18))
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.bin"
        with guarded[1].bench(["--habit", "downloading", "--url", url]) as bench:
            bench.load()
            bench.warm_up(Point(8, "as-is"), 1, "search")
        server.shutdown()
    assert requests == ["/set.bin"]
    assert not (guarded[1].root / "data").exists()


def test_the_mirror_refuses_a_write_that_it_could_not_undo(project_of, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_FILE_GUARD", "mirror")
    project = project_of()
    (tmp_path / "log").write_text("first")
    argv = ["--habit", "logging", "--url", f"file://{tmp_path}/log"]
    with project.bench(argv) as bench, pytest.raises(Failure, match="that path as an argument"):
        bench.load()
    assert (tmp_path / "log").read_text() == "first"


_AS_ANOTHER_USER = """
import os, sys
from pathlib import Path
from batchfit_probe.scripts.guards import guard
from batchfit_probe.scripts.messages import Launch
from batchfit_probe.scripts.source import Script
import ctypes, encodings.ascii, pwd
os.setgroups([]), os.setgid(4242), os.setuid(4242)
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # dumpable, as after a login
guard.isolate()
launch = Launch([], True, scratch=sys.argv[1], downloads=sys.argv[2])
made = guard.Guard(Script("train.py", Path.cwd()), launch)
os.chdir(made.place(Path.cwd()))
Path("out/log").write_text("changed")
print(made.name)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can make files of several owners")
@pytest.mark.parametrize("group", [4242, 4243])
def test_a_plain_users_project_may_lie_among_other_owners_files(guarded, group):
    with tempfile.TemporaryDirectory() as folder:
        (top := Path(folder)).chmod(0o755)
        for name in ("project", "project/out", "scratch", "downloads"):
            (top / name).mkdir()
            os.chown(top / name, 4242, group if "out" in name else 4242)
        printed = subprocess.check_output(
            [sys.executable, "-c", _AS_ANOTHER_USER, top / "scratch", top / "downloads"],
            cwd=top / "project",
            env=os.environ | {"HOME": str(top / "project")},
            text=True,
        )
        assert printed.strip() == (guarded[0] if group == 4242 else "mirror")
        assert not (top / "project/out/log").exists()


def test_a_tracker_is_off_even_when_the_script_switches_it_on(project_of):
    # A stand-in for the tracker, which returns the mode that it was started in.
    (project_of().root / "wandb.py").write_text("def init(mode):\n    return mode\n")
    with project_of().bench("--habit tracking") as bench:
        assert bench.load().batch_size == 16
