"""What happens to the project or the probe in mid-job is not taken for a limit of the batch."""

import os
import signal
import threading

import pytest

import batchfit
from batchfit._tuning.runtimes import run_on_device
from support import eventually, stand_in, warnings_of, watched


@pytest.mark.parametrize(
    "edit",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text("def build(:"),
        lambda file: file.write_text(file.read_text() + "\nX = 1"),
    ],
    ids=["deleted", "typo", "edited"],
)
def test_a_model_file_that_changes_fails_the_job_by_name(edit, tmp_path):
    spec, _ = watched(tmp_path, {}, most=64)
    file = tmp_path / spec["root"] / "model.py"
    report = batchfit.tune(spec, on_trial=lambda trial: trial.number == 1 and edit(file))
    assert (report.error.code, report.recommendation) == ("code_changed", None)
    assert report.error.message.startswith("model.py changed")


def test_a_probe_that_was_stopped_once_sets_no_ceiling(tmp_path):
    spec, log = watched(tmp_path, {"cpu_launch": 20, "cpu_sample": 0.01}, most=64)
    spec["limits"]["time"] = 20

    def stop(trial):
        if trial.number == 1:
            os.kill(log.probes()[-1], signal.SIGSTOP)

    report = batchfit.tune(spec, on_trial=stop)
    assert report.recommendation.batch_size == 64
    assert "ceiling" not in warnings_of(report)


def test_a_killed_trial_leaves_a_record_and_is_repeated(tmp_path):
    spec, log = watched(tmp_path, {"cpu_launch": 300}, most=1)
    probe = lambda: eventually(lambda: log.file.exists() and log.probes())[0]  # noqa: E731
    threading.Thread(target=lambda: os.kill(probe(), signal.SIGKILL)).start()
    report = batchfit.tune(spec)
    assert [trial.status for trial in report.trials[:2]] == ["interrupted", "ok"]
    assert report.recommendation.confirmed


def test_a_job_that_is_cut_off_after_its_confirmation_keeps_its_warnings():
    first = batchfit.tune(stand_in(dtypes="fp32", compile=True))
    again = run_on_device(first.spec, "cpu", lambda trial: None, first.trials)
    assert again.trials == first.trials
    assert "numerics_partial" in warnings_of(again)
