"""Failures are results: a ceiling, a floor, or an error with its cause."""

import subprocess
import sys

import psutil
import pytest

from support import tune, warnings_of

_SIZES = {"min_batch_size": 8, "max_batch_size": 16, "multiple_of": 8}


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED", "oom"),
        ("abort", "size_limit"),
        ("segfault", "crashed"),
        ("silent", "crashed"),
    ],
)
def test_a_failure_above_a_working_size_is_a_ceiling(how, status, tmp_path):
    log = tmp_path / "steps"
    report = tune("FailsAbove", {"how": how, "log_file": str(log)}, _SIZES, objective="largest")
    # Any failure but for memory must come twice, with a size that works in between.
    seen = [(8, "ok"), *[(16, status), (8, "ok")] * (1 if status == "oom" else 2)]
    assert [(t.batch_size, t.status) for t in report.trials if t.purpose != "comparison"] == seen
    assert (report.recommendation.batch_size, report.recommendation.confirmed) == (8, True)
    steps = [line.split() for line in log.read_text().splitlines()]
    assert steps[-1][0] not in {pid for pid, size in steps if size == "16"}


@pytest.mark.long
@pytest.mark.xdist_group("waiting")
def test_a_hang_is_a_ceiling_and_the_job_ends_in_time():
    report = tune("FailsAbove", {"how": "hang"}, _SIZES | {"time": "80s"}, objective="largest")
    assert [t.status for t in report.trials if t.batch_size == 16] == ["timeout", "timeout"]
    assert (report.stop_reason, report.recommendation.batch_size) == ("converged", 8)
    assert "batch size 16" in warnings_of(report)["ceiling"]


def test_a_slow_first_step_is_no_hang_and_stays_out_of_the_timings():
    report = tune("SlowStart", limits={"max_batch_size": 2}, objective="largest")
    assert {trial.status for trial in report.trials} == {"ok"}
    last = next(trial for trial in report.trials if trial.purpose == "confirm")
    assert last.batch_size == 2
    assert last.first_step_seconds >= 3 > max(timing.seconds for timing in last.timings)


def test_a_broken_model_fails_at_once_with_its_own_traceback():
    report = tune("Broken", dtypes="auto")
    assert (report.error.code, len(report.trials)) == ("model_error", 2)
    assert "shapes cannot be multiplied" in report.error.message
    traceback, _, next_step = report.error.message.rpartition("\n\n")
    assert "return x @ torch.ones(5, 5)" in traceback
    assert "dataset.inputs" in next_step


def test_an_error_that_only_might_be_memory_is_an_error_if_nothing_smaller_passed():
    how = "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED"
    report = tune("FailsAbove", {"how": how}, {"min_batch_size": 9, "max_batch_size": 16})
    assert ([trial.status for trial in report.trials], report.error.code) == (
        ["error"],
        "model_error",
    )


def test_unruly_output_does_no_harm_and_fallbacks_and_neighbours_are_named():
    spin = [
        sys.executable,
        "-c",
        "import time\nend = time.time() + 120\nwhile time.time() < end: 0",
    ]
    neighbours = [subprocess.Popen(spin) for _ in range(psutil.cpu_count())]
    try:
        report = tune("Unruly", limits={"max_batch_size": 1, "memory": "1000TiB"})
    finally:
        for neighbour in neighbours:
            neighbour.kill()
            neighbour.wait()
    assert report.recommendation.confirmed
    warnings = warnings_of(report)
    assert "aten::odd" in warnings["cpu_fallback"]
    assert "of the processor" in warnings["device_busy"]
    assert not report.recommendation.quiet
    assert "budget_reduced" in warnings
    assert report.memory_budget_bytes <= psutil.virtual_memory().total
