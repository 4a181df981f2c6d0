"""Jobs in the caller's process with nothing shortened, whose margins no busy machine can close."""

import shutil

import pytest

import batchfit
from support import REPOSITORY, stand_in, watched

pytestmark = [pytest.mark.long, pytest.mark.as_shipped]
_LOGS_ITS_ORIGIN = """
import sys, stand_in
def build(**costs): return stand_in.costs(label=sys.orig_argv[2], **costs)
"""
_SLEEPS_IN_EACH_STEP = """
import time
torch.nn.modules.module.register_module_forward_hook(lambda *_: time.sleep(0.05))
"""


def test_a_gain_is_proven_and_confirmed_in_a_process_of_its_own(tmp_path):
    spec, log = watched(tmp_path, {"cpu_launch": 50, "cpu_sample": 0.01}, 32)
    (tmp_path / spec["root"] / "model.py").write_text(_LOGS_ITS_ORIGIN)
    report = batchfit.tune(spec, baseline={"batch_size": 2})
    best = report.recommendation
    assert (best.verdict, best.confirmed, best.batch_size > 16) == ("use", True, True)
    assert best.speedup_interval[0] > 2
    assert any(t.purpose == "baseline" and t.batch_size == 2 for t in report.trials)
    assert {line.split()[1] for line in log.file.read_text().splitlines()} == {"forker", "probe"}


def test_a_latency_limit_binds():
    limits = {"latency_ms": 300, "multiple_of": 4, "max_batch_size": 64}
    spec = stand_in({"cpu_sample": 45}, mode="infer", objective="largest", limits=limits)
    best = batchfit.tune(spec).recommendation
    assert (best.batch_size, best.confirmed) == (4, True)


def test_a_script_gets_the_larger_batch_that_its_fixed_cost_calls_for(tmp_path):
    shutil.copy(REPOSITORY / "tests/projects/guard/program.py", tmp_path)
    (tmp_path / "before.py").write_text(_SLEEPS_IN_EACH_STEP)
    limits = {"max_batch_size": 64, "multiple_of": 8}
    keys = {"device": "cpu", "objective": "throughput", "limits": limits}
    best = batchfit.tune("program.py", root=tmp_path, **keys).recommendation
    assert (best.verdict, best.confirmed, best.batch_size >= 32) == ("use", True, True)
    assert best.command.endswith(f"program.py --batch-size {best.batch_size}")


def test_a_race_leaves_a_rate_that_is_a_hundred_times_too_low():
    report = batchfit.tune(
        model="python:learners.py:slow_mlp",
        dataset={"source": "python:learners.py:samples"},
        root=REPOSITORY / "tests/projects/learning",
        objective="learning",
        device="cpu",
        baseline={"batch_size": 32, "learning_rate": 1e-4},
        limits={"min_batch_size": 32, "max_batch_size": 64, "multiple_of": 32, "time": "60s"},
    )
    best = report.recommendation
    assert (best.verdict, best.confirmed) == ("use", True)
    assert best.learning_rate > 1e-3
