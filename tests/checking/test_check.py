"""`batchfit check` on real repositories and processes. The stand-in framework's steps sleep."""

import errno
import itertools
import json
import subprocess

import psutil
import pytest

import batchfit
from batchfit._search.bench import Exhausted
from batchfit_cli._app import app
from repositories import committed, snapshot, write
from support import QUICK_COMMAND, run_command

_MODEL = (
    "import stand_in\nfrom costs import COSTS\ndef build(**c): return stand_in.costs(**COSTS | c)"
)
_JOB = {
    "model": "python:model.py:build",
    "framework": "standin",
    "dataset": {"inputs": 1},
    "baseline": {"batch_size": 4},
}
# Far from the changes that these tests make, so that a busy machine cannot move a verdict.
_LIMIT = "50%"


def _costs(**values):
    values = {"cpu_launch": 20} | values
    return {"costs.py": f"COSTS = {values}"}


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = committed(
        tmp_path / "project", {"model.py": _MODEL, "job.json": json.dumps(_JOB)} | _costs()
    )
    monkeypatch.chdir(root)
    return root


def _check(source="job.json", **keys):
    return batchfit.check(source, **{"against": "main", "max_slowdown": _LIMIT} | keys)


def _command(*words):
    line = [*QUICK_COMMAND, "check", "--max-slowdown", _LIMIT, *words]
    return subprocess.run(line, capture_output=True, text=True, check=False)


def test_an_unchanged_model_passes_in_turns_and_nothing_is_left_behind(root, tmp_path):
    before, log = snapshot(root), tmp_path / "steps.log"
    found = _check(model={"args": {"log_file": str(log)}})
    assert (found.passed, found.summary, found.rounds >= 4) == (True, "No regression.", True)
    assert [change.figure for change in found.changes] == [
        "samples_per_second",
        "peak_memory_bytes",
    ]
    assert found.cautions[0] == "None of the files that it was seen to use has changed since main."
    turns = [int(pid) for pid, _ in itertools.groupby(log.read_text().split()[::2])]
    assert (len(set(turns)), turns[0] == turns[2]) == (2 * found.rounds, True)
    assert not any(map(psutil.pid_exists, turns))
    assert snapshot(root) == before


def test_a_slower_working_tree_fails_the_command_with_markdown(root):
    write(root, _costs(cpu_launch=200))
    done = _command("--against", "main", "job.json", "--format", "markdown")
    assert (done.returncode, done.stdout[:28]) == (1, "**Regression: samples/s fell"), done.stderr
    assert "| code: costs.py |" in done.stdout
    assert "round 4: samples/s -" in done.stderr


def test_each_side_has_its_own_descriptor_and_a_gpu_takes_one_at_a_time(
    root, tmp_path, monkeypatch
):
    monkeypatch.setenv("STAND_IN_CARD", "Stand-in GPU")
    write(root, {"job.json": json.dumps(_JOB | {"baseline": {"batch_size": 400}})})
    found = _check(model={"args": {"log_file": str(log := tmp_path / "steps.log")}})
    assert found.summary.startswith("Regression: peak memory rose by 78.6%")
    assert [(d.key, d.after) for d in found.differences[:1]] == [("batch size", "400 in fp32")]
    turns = [pid for pid, _ in itertools.groupby(log.read_text().split()[::2])]
    assert len(turns) == len(set(turns)) == 2 * found.rounds


def test_sides_that_cannot_run_together_take_turns(root, tmp_path):
    holds = f"import fcntl\nheld = open({str(tmp_path / 'port')!r}, 'w')\nfcntl.flock(held, 6)\n"
    committed(root, {"model.py": holds + _MODEL})
    assert _check().passed


@pytest.mark.parametrize(
    ("then", "now", "verdict", "words"),
    [
        ({}, {"raises": "no layer"}, "regressed", "it runs at main, and fails in the working tree"),
        ({"raises": "no layer"}, {}, "undecided", "it does not run at main"),
    ],
)
def test_a_side_that_fails_is_named_with_the_users_paths(root, then, now, verdict, words):
    committed(root, _costs(**then) | {"other": ""})
    write(root, _costs(**now))
    found = _check()
    assert (found.verdict, words in found.summary) == (verdict, True)
    assert "no layer" in found.cautions[0]
    assert "batchfit-" not in str(found)


def test_a_model_that_is_not_in_git_is_not_compared_with_itself(root):
    write(root, {"new.py": _MODEL})
    found = _check(model="python:new.py:build")
    assert (found.verdict, "new.py is not in git" in found.summary) == ("undecided", True)


def test_a_program_that_ends_before_its_turn_is_no_regression(root, monkeypatch):
    def run(*_):
        raise Exhausted

    monkeypatch.setattr("batchfit._process.benches.steps.StepBench.run", run)
    found = _check()
    assert (found.verdict, "ends before it can be timed" in found.summary) == ("undecided", True)


def test_a_full_disk_is_no_regression(root, monkeypatch):
    def copy(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copy2", copy)
    assert app(["check", "--against", "main", "job.json"], standalone_mode=False) == 3


def test_a_revision_that_loads_the_working_trees_code_is_not_judged(root):
    committed(root, {"model.py": f"import sys\nsys.path.insert(0, {str(root)!r})\n{_MODEL}"})
    write(root, _costs(cpu_launch=200))
    found = _check()
    assert (found.verdict, f"working tree's {root}/costs.py" in found.summary) == (
        "undecided",
        True,
    )


def test_too_little_time_is_exit_3_with_what_to_do(root):
    done = run_command("check", "--against", "main", "job.json", "--time", "1s")
    assert (done.returncode, done.stdout.endswith("as in --time 1m.\n")) == (3, True), done.stderr


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"against": "mian"}, "'mian' is no branch, tag or commit"),
        ({"against": "--all"}, "'--all' is no branch"),
        ({"device": "all"}, "a check runs on one device"),
        ({"max_slowdown": 10}, "0.1 or 10%"),
        ({"model": {"args": {"raises": "both fail"}}}, "both fail"),
        ({"model": {"source": "standin:model"}, "root": "/"}, "has no git history"),
    ],
)
def test_bad_input_is_named(root, keys, words):
    with pytest.raises(batchfit.BatchfitError, match=words):
        _check(**keys)


_SCRIPT = """
import time, torch, numpy
from reading import SECONDS

class Rows(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        time.sleep(SECONDS)
        return super().__getitem__(index)

rows = torch.from_numpy(numpy.fromfile("data/rows.bin", "float32")).view(-1, 4)
loader = torch.utils.data.DataLoader(Rows(rows), len("size"))
"""
_LOOP = """
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
torch.save(model.state_dict(), "data/start.pt")
for epoch in range(99):
    for (batch,) in loader:
        model(batch).sum().backward()
        optimizer.step()
"""
_FACTORIES = "def net(): return torch.nn.Linear(4, 1)\ndef data(): return loader"


@pytest.mark.long
@pytest.mark.parametrize(
    ("ending", "keys", "figure"),
    [
        (_LOOP, {"model": "script:train.py"}, "samples_per_second"),
        (
            _FACTORIES,
            {
                "model": "python:train.py:net",
                "dataset.source": "python:train.py:data",
                "mode": "infer",
            },
            "end_to_end_samples_per_second",
        ),
    ],
    ids=["script", "factory"],
)
def test_a_slower_loader_of_untracked_data_is_caught(tmp_path, ending, keys, figure):
    files = {"train.py": _SCRIPT + ending, "reading.py": "SECONDS = 0.002", ".gitignore": "data"}
    root = committed(tmp_path / "project", files)
    write(root, {"data/rows.bin": bytes(16 * 4096), "reading.py": "SECONDS = 0.02"})
    before = snapshot(root)
    found = _check({"root": str(root), "device": "cpu"}, **keys)
    assert figure in [c.figure for c in found.changes if c.finding == "regressed"], str(found)
    assert snapshot(root) == before
