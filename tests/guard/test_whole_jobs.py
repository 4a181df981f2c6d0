"""A script that rotates its checkpoints, tuned as users do it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from guard_systems import under
from guarded_starts import state_of
from running_service import serving
from support import QUICK_COMMAND, REPOSITORY, need

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(sys.platform != "linux", reason="it chooses among Linux's guards"),
]
_ONE_SIZE = ["--objective", "largest", "--min-batch-size", "32", "--max-batch-size", "32"]
_GUARDS = pytest.mark.parametrize(
    ("guard", "name"), [("overlay", "overlay"), ("supervised", "mirror"), ("landlock", "mirror")]
)


@pytest.fixture
def user(tmp_path):
    """A project, checkpoints in the home folder's cache, and a TMPDIR."""
    project, runs, temporary = (tmp_path / n for n in ("project", "home/.cache/runs", "tmp"))
    for folder in (project, runs, temporary):
        folder.mkdir(parents=True)
    shutil.copy(REPOSITORY / "tests/projects/guard/rotating.py", project)
    for file in (project / "best.pt", runs / "epoch-0001.pt", runs / "epoch-0002.pt"):
        file.write_text(f"the real {file.name}")
    (runs / "latest").symlink_to("epoch-0002.pt")
    before = state_of(project, runs)

    class User:
        root = project
        variables = {"HOME": str(tmp_path / "home"), "TMPDIR": str(temporary)}  # noqa: RUF012

        def tune(self, guard, *flags, binds=()):
            return subprocess.Popen(
                [
                    *under(guard, binds=binds),
                    *QUICK_COMMAND,
                    "tune",
                    "rotating.py",
                    "--json",
                    *flags,
                ],
                cwd=project,
                env=os.environ | self.variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )

        def is_unchanged(self):
            return state_of(project, runs) == before

        def leftovers(self):
            return list(temporary.glob("batchfit-*"))

        def wait_for_a_checkpoint(self, process):
            # `os.walk` passes over the folders that a trial removes meanwhile.
            while not any("epoch-0003.pt" in files for _, _, files in os.walk(temporary)):
                assert process.poll() is None, process.communicate()
                time.sleep(0.05)

    return User()


@_GUARDS
def test_from_the_command_line_or_through_the_service(guard, name, user, tmp_path):
    spec = {"model": {"source": "script:rotating.py"}, "root": str(user.root)}
    spec |= {"objective": "largest", "limits": {"min_batch_size": 32, "max_batch_size": 32}}
    binds = []
    if guard == "landlock":  # it is not chosen while any program has files in shared memory
        need(os.geteuid() == 0, "the right to mount")
        (memory := tmp_path / "memory").mkdir()
        binds.append((memory, "/dev/shm"))
    if guard == "supervised":
        options = {"before": under(guard), **user.variables}
        with serving(tmp_path / "service", "--allow-code", user.root, **options) as service:
            report = service.client.submit(spec).wait(300).model_dump()
    else:
        report = json.loads(user.tune(guard, *_ONE_SIZE, binds=binds).communicate()[0])
    assert (report["error"], report["workload"]["file_guard"]) == (None, name)
    assert user.is_unchanged()
    assert not user.leftovers()


def test_without_a_guard_nothing_runs_unless_it_is_allowed(user):
    refused = user.tune("unenforced")
    report = json.loads(refused.communicate()[0])
    assert (refused.returncode, report["error"]["code"]) == (2, "files_unprotected")
    assert "`allow_unprotected_files: true`" in report["error"]["message"]
    assert user.is_unchanged()

    allowed = user.tune("unenforced", "--allow-unprotected-files", *_ONE_SIZE)
    report = json.loads(allowed.communicate()[0])
    assert (report["error"], report["workload"]["file_guard"]) == (None, "unprotected")
    assert "files_unprotected" in [warning["code"] for warning in report["warnings"]]


def test_a_signal_cancels_and_the_next_job_sweeps_up_after_a_kill(user):
    killed = user.tune("overlay")
    user.wait_for_a_checkpoint(killed)
    killed.kill()
    killed.communicate()
    left = user.leftovers()
    assert left
    for number in (signal.SIGTERM, signal.SIGHUP):
        process = user.tune("overlay")
        while any(folder.exists() for folder in left):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        user.wait_for_a_checkpoint(process)
        process.send_signal(number)
        assert json.loads(process.communicate()[0])["status"] == "cancelled"
        assert process.returncode == 130
        assert not user.leftovers()
    assert user.is_unchanged()
