"""A whole job as on a Mac, where every probe and every loader worker is a new Python."""

import json
import os
import subprocess
import sys

import pytest

from guarded_starts import state_of
from support import REPOSITORY

pytestmark = pytest.mark.long
SCRIPT = """
import pathlib, time, torch
BATCH_SIZE = 4

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4000
    def __getitem__(self, index):
        if torch.utils.data.get_worker_info():
            pathlib.Path("cache.txt").write_text(__name__)
        return torch.ones(4)

def main():
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for rows in torch.utils.data.DataLoader(Rows(), BATCH_SIZE, num_workers={workers}):
        time.sleep(0.02)
        model(rows).square().mean().backward()
        optimizer.step()
    assert pathlib.Path("cache.txt").read_text() == "__mp_main__"
    torch.save(model.state_dict(), "model.pt")
"""


def test_a_constant_is_patched_and_spawned_workers_change_no_file(tmp_path):
    (tmp_path / "train.py").write_text(
        SCRIPT.format(workers=1) + "if __name__ == '__main__':\n    main()\n"
    )
    for name in ("cache.txt", "model.pt"):
        (tmp_path / name).write_text("the user's own")
    before, flags = state_of(tmp_path), "--objective largest --dtypes as-is --multiple-of 4"
    command = [sys.executable, REPOSITORY / "tests/quick_jobs.py", "tune", "train.py", "--json"]
    path = f"{REPOSITORY / 'tests/as_a_mac'}{os.pathsep}{os.environ['PYTHONPATH']}"
    done = subprocess.run(
        [*command, *flags.split(), "--max-batch-size", "8"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path, "AS_A_MAC_WITH_FORKED_PROBES": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    best = report["recommendation"]
    assert (report["workload"]["file_guard"], best["confirmed"]) == ("mirror", True)
    assert ("+BATCH_SIZE = 8" in best["patch"], "end" in best["memory_covers"]) == (True, True)
    assert state_of(tmp_path) == before


def test_a_script_without_a_main_guard_gets_no_workers_where_they_are_spawned(written):
    spawning = "import multiprocessing; multiprocessing.set_start_method('spawn')"
    project = written(spawning + SCRIPT.format(workers=0) + "main()\n")
    with project.bench("") as bench:
        bench.load()
        bench.seeks_speed = True
        assert "workers" not in bench.adapted(project.spec("")).options
        assert "would run the script again" in bench.why_no_workers()
