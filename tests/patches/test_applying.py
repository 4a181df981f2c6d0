"""`report.apply()` and `batchfit apply`."""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import batchfit
import unmeasured_jobs
from batchfit import BatchfitError
from batchfit._reports import last_jobs
from batchfit._reports.files import MAX_REPORT_BYTES, parse_report
from batchfit._secrets.finding import MASK
from batchfit_cli._app import app
from made_reports import made_report
from patched_projects import AFTER, BEFORE, COMMAND, patch_report, read, write
from support import run_command


@pytest.fixture
def root(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.chdir(folder)
    return folder


def _printed(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def test_the_command_applies_this_folders_last_job_once_and_needs_no_git(root, monkeypatch):
    last_jobs.keep(patch_report(root, after={"train.py": b"an older answer"}))
    last_jobs.keep(patch_report(root))
    (root / "train.py").chmod(0o751)
    os.utime(root / "train.py", (0, 0))
    monkeypatch.setenv("PATH", "")
    done = run_command("apply")
    assert (root / "train.py").stat().st_mtime > 0
    assert done.stdout == f"Changed train.py, conf/my run.yaml. Run:\n\n    {COMMAND}\n"
    assert (read(root), (root / "train.py").stat().st_mode & 0o777) == (AFTER, 0o751)
    assert _printed("apply").startswith("The patch is already applied to train.py")
    assert read(root) == AFTER


def test_a_job_is_kept_for_its_own_folder_only(root, monkeypatch):
    write(root, {"train.py": b"import torch", "rate": b"100"})
    unmeasured_jobs.install(monkeypatch)
    batchfit.tune("train.py")
    assert _printed("apply").startswith("There is nothing to apply")
    monkeypatch.chdir(root.parent)
    with pytest.raises(BatchfitError, match=r"no job is kept for .*run `batchfit tune` here"):
        _printed("apply")


@pytest.mark.parametrize("name", [*BEFORE, "model.py"])
def test_a_file_that_has_changed_is_named_and_none_is_touched(name, root):
    report = patch_report(root, BEFORE | {"model.py": b"WIDTH = 8\n", "rows.csv": b"1"})
    write(root, {name: (root / name).read_bytes() + b"\n# later\n", "rows.csv": b"2"})
    edited = read(root)
    with pytest.raises(BatchfitError, match=f"^{name} has changed since the job"):
        report.apply()
    assert read(root) == edited


def test_a_patch_that_was_applied_in_part_is_finished(root):
    report = patch_report(root)
    write(root, {"train.py": AFTER["train.py"]})
    assert (report.apply().outcome, read(root)) == ("applied", AFTER)


def test_a_file_that_cannot_be_replaced_leaves_all_as_they_were(root, monkeypatch):
    report, replace = patch_report(root), Path.replace

    def refuse_the_second(source, target):
        if target.suffix == ".yaml":
            raise OSError(errno.EBUSY, "Device or resource busy")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse_the_second)
    with pytest.raises(BatchfitError, match=r"my run.yaml cannot be changed \(Device or resource"):
        report.apply()
    assert read(root) == BEFORE


def test_a_report_from_another_machine_is_applied_where_root_says(root, tmp_path):
    there = tmp_path / "their project"
    report = patch_report(there, command=f"cd '{there}' && {COMMAND}")
    (file := tmp_path / "report.json").write_text(report.model_dump_json())
    write(root, BEFORE)
    with pytest.raises(BatchfitError, match=r"this folder has train\.py too.*--root"):
        _printed("apply", file)
    shutil.rmtree(there)
    with pytest.raises(BatchfitError, match=r"is no folder on this machine.*--root"):
        _printed("apply", file)
    assert _printed("apply", file, "--root", ".").endswith(f"\n    {COMMAND}\n")
    assert read(root) == AFTER
    write(copy := tmp_path / "copy", BEFORE)
    assert report.apply(copy).command == f"cd {copy} && {COMMAND}"


@pytest.mark.parametrize(
    "name", ["../other/t.py", "{other}/t.py", "link.py", "linked/t.py", ".git/config", "x/../../t"]
)
def test_nothing_outside_the_project_is_written(name, root, tmp_path):
    write(other := tmp_path / "other", {"t.py": b"a\n"})
    write(root, {".git/config": b"a\n"})
    (root / "link.py").symlink_to(other / "t.py")
    (root / "linked").symlink_to(other)
    name = name.format(other=other)
    report = patch_report(root, patch=f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-a\n+b\n")
    with pytest.raises(BatchfitError, match=r"outside the project|git's own"):
        report.apply()
    assert (other / "t.py").read_bytes() == (root / ".git/config").read_bytes() == b"a\n"


def test_a_link_within_the_project_stays_a_link(root):
    report = patch_report(root)
    (root / "train.py").rename(root / "real.py")
    (root / "train.py").symlink_to("real.py")
    report.apply()
    assert ((root / "train.py").is_symlink(), read(root)["real.py"]) == (True, AFTER["train.py"])


@pytest.mark.parametrize(
    ("best", "cause"),
    [
        ({"verdict": "inconclusive"}, "inconclusive"),
        ({"patch": "rm -r ."}, "no line of a unified diff"),
        ({"patch": "--- a/train.py\n+++ b/train.py\n@@ -1,9 +1 @@\n-a\n"}, "do not add up"),
        ({"patch": "--- a/train.py\n+++ b/other.py\n"}, "renames"),
        ({"patch": "--- /dev/null\n+++ b/new.py\n"}, "names no file"),
        ({"patch": "--- a/gone.py\n+++ b/gone.py\n@@ -1 +1 @@\n-a\n+b\n"}, "has no file gone.py"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_the_cause(best, cause, root):
    with pytest.raises(BatchfitError, match=cause):
        patch_report(root, **best).apply()
    assert read(root) == BEFORE


def test_an_answer_without_a_patch_still_gives_its_command(root):
    found = patch_report(root, patch=None).apply()
    assert (found.outcome, found.command, read(root)) == ("nothing_to_apply", COMMAND, BEFORE)
    assert made_report().apply().command is None


def test_another_devices_answer_can_be_chosen(root):
    report = patch_report(root)
    other = patch_report(root, after={"train.py": b"SIZE = 2\n"}, device="cpu").recommendation
    report = report._replace(devices=[*report.devices, other])
    with pytest.raises(BatchfitError, match=r"no answer for mps; name one of cuda:0 .*cpu"):
        report.apply(device="mps")
    report.apply(device="cpu")
    assert read(root) == BEFORE | {"train.py": b"SIZE = 2\n"}


def test_secrets_of_the_file_and_of_the_arguments_stay_in_the_file_only(root):
    before = b'fit("open-sesame-please", size=16, password="hunter22")\n'
    after = {"train.py": before.replace(b"16", b"256")}
    report = patch_report(root, {"train.py": before}, after, ["--api-key", "open-sesame-please"])
    stored = report.model_dump_json()
    assert ("sesame" in stored, "hunter22" in stored, MASK in stored) == (False, False, True)
    assert "`git apply` cannot take this patch" in str(report)
    outcomes = [parse_report(stored.encode()).apply().outcome for _ in "12"]
    assert (outcomes, read(root)) == (["applied", "already_applied"], after)


def test_a_report_with_the_largest_patch_can_be_published_and_applied(root):
    before = json.dumps({"size": 16, "rows": [[{}]] * 100_000}, separators=(",", ":")).encode()
    after = {"conf.json": before.replace(b"16", b"256")}
    stored = patch_report(root, {"conf.json": before}, after).model_dump_json().encode()
    assert MAX_REPORT_BYTES / 3 < len(stored) < MAX_REPORT_BYTES
    parse_report(stored).apply()
    assert read(root) == after


def test_a_notebook_is_named_as_a_script_is(root, monkeypatch):
    cell = {"cell_type": "code", "source": ["import torch"]}
    notebook = json.dumps({"nbformat": 4, "metadata": {}, "cells": [cell]}).encode()
    write(root, {"train.ipynb": notebook, "rate": b"100"})
    jobs = unmeasured_jobs.install(monkeypatch)
    _printed("tune", "--device", "cpu", "--", "train.ipynb")
    _printed("tune", "train.ipynb", "--set", "model.settings.batch_size=train.ipynb:SIZE")
    assert [job.model.source for job in jobs] == ["script:train.ipynb"] * 2
    assert jobs[1].model.settings == {"batch_size": "train.ipynb:SIZE"}
