"""Whole jobs on a script: from the command line, from Python and through a service."""

import json
import shlex
import shutil
import subprocess

import pytest

import batchfit
from running_service import serving
from secret_jobs import ARGV, NEW_ARGV, leaking_files, leaks, script_job
from support import MIB, REPOSITORY, resting_memory, run_command

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("script jobs")]


@pytest.fixture
def root(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/projects/scripts", tmp_path / "project")


def test_the_printed_command_runs_and_the_report_resumes(tmp_path):
    shutil.copy(REPOSITORY / "examples/own_script/train.py", tmp_path)
    line = "tune train.py --objective throughput --min-batch-size 500 --max-batch-size 500 --json"
    done = run_command(*line.split(), "--", "--epochs", "2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report = batchfit.Report.model_validate_json(done.stdout)
    best = report.recommendation
    assert (best.batch_size, best.dtype, best.confirmed) == (500, "as-is", True)
    assert best.command.endswith("python train.py --epochs 2 --batch-size 500")
    assert (report.workload.batch_flag, report.workload.dataset_size) == ("--batch-size", 100_000)
    assert [file.name for file in tmp_path.iterdir()] == ["train.py"]
    assert best.command in report.to_html()

    subprocess.run(best.command, shell=True, cwd=tmp_path, check=True)
    assert (tmp_path / "model.pt").exists()

    again = batchfit.tune(resume=report)
    assert sum(trial.resumed for trial in again.trials) == len(report.trials)
    assert again.recommendation.confirmed


def test_secrets_reach_the_script_and_the_callers_command_but_no_file(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path / "home"))
    spec, trials = script_job(root := tmp_path / "project", dtypes="as-is"), []
    report = batchfit.tune(spec, on_trial=trials.append)
    subprocess.run(report.recommendation.command, shell=True, check=True, capture_output=True)
    (file := tmp_path / "report.json").write_text(report.model_dump_json())

    page = ("--html", tmp_path / "page.html")
    done = run_command("tune", "--resume", file, *page)
    assert shlex.join(ARGV) in done.stdout, done.stderr
    # On another machine, or with a new token.
    shutil.rmtree(tmp_path / "home")
    assert "--resume FILE -- ARGS" in run_command("tune", "--resume", file).stderr
    again = run_command("tune", "--resume", file, "--format", "markdown", "--", *NEW_ARGV)
    assert (again.returncode, "--hub-token" in again.stdout) == (0, True), again.stderr

    crashed = batchfit.tune(script_job(root, "--crash", "1"), on_trial=trials.append)
    assert "cannot reach postgresql://u:" in crashed.error.message
    assert leaks(f"{crashed}{trials}{done.stderr}{again.stdout}{again.stderr}") == []
    assert leaking_files(tmp_path) == []


def test_a_baseline_that_does_not_fit_gives_way_to_one_that_does(root):
    argv = "--habit swallowing -b 32"
    limits = {"min_batch_size": 16}
    report = batchfit.tune("habits.py", argv=argv, root=root, objective="throughput", limits=limits)
    assert (report.trials[0].batch_size, report.trials[0].status) == (32, "oom")
    assert report.recommendation.batch_size == 16
    assert report.recommendation.peak_memory_bytes > 100 * MIB


def test_the_memory_budget_binds(root):
    limits = {"memory": resting_memory() + 640 * MIB, "multiple_of": 8}
    keys = {"root": root, "objective": "largest", "dtypes": "as-is", "limits": limits}
    report = batchfit.tune("habits.py", argv="--habit hungry -b 32", **keys)
    best = report.recommendation
    assert (report.trials[0].batch_size, report.trials[0].status) == (32, "over_budget")
    assert (best.batch_size in (8, 16), best.confirmed) == (True, True)
    assert best.batch_size * 32 * MIB < best.peak_memory_bytes <= 0.9 * limits["memory"]


def test_a_service_gives_a_notebook_a_patch_that_is_looked_up_resumed_and_applied(tmp_path):
    (root := tmp_path / "project").mkdir()
    cell = """!pip install torch
import torch
model, size = torch.nn.Linear(4, 1), 8
for x in torch.utils.data.DataLoader(torch.randn(99999, 4), size):
    model(x).sum().backward()
"""
    notebook = {"cells": [{"cell_type": "code", "source": cell.splitlines(keepends=True)}]}
    (root / "train.ipynb").write_text(json.dumps(notebook, indent=1))
    asked = {"model": "script:train.ipynb", "objective": "largest", "dtypes": ["as-is"]}
    asked["limits"] = {"min_batch_size": 16, "max_batch_size": 16}
    with serving(tmp_path / "home", "--allow-code", root) as service:
        report = service.client.submit(asked).wait(120)
        patch = report.recommendation.patch
        assert '+    "model, size = torch.nn.Linear(4, 1), 16\\n",' in patch
        assert service.client.lookup(asked, accept_busy=True).patch == patch
    assert batchfit.tune(resume=report).recommendation.patch == patch
    assert report.apply().files == [root / "train.ipynb"]
