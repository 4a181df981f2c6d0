"""Every example of the README and the docs is run.

Fenced ones run real jobs, with fewer sizes to try and fewer layers. What cannot be run from within
the tests is checked instead: `make` plans its targets without running them, and Compose reads its
files without starting them. The jobs of indented ones are read and checked as usual, and then get a
made-up report. Where a block shows output, its commands are the lines that start with `$`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

import batchfit
import unmeasured_jobs
from repositories import committed, git
from running_service import serving
from support import REPOSITORY, need

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")
_INDENTED = re.compile(r"(?m)^\n((?: {4}.*\n|\n(?= {4}))+)")
_COMMAND = re.compile(r"(?:.*\bbatchfit\.\w+\(|(?:\w+=\S* )*(?:batchfit|make|pip|docker|curl) ).*")
_USES_THE_SERVICE = re.compile(r"batchfit_client|batchfit jobs|127\.0\.0\.1:8470")
_SHELL = """
set -e
serve() { BATCHFIT_HOME=$PWD/home command batchfit "$@" --port 0 > served &
  until grep -qs dashboard served; do kill -0 $!; sleep 0.2; done; pkill -P $! || kill $!; }
make() { command make --dry-run -C "$REPOSITORY" "$@"; }
docker() { cd "$REPOSITORY"; command docker "${@:1:$#-2}" config --quiet; }
pip() { python -m pip "$@" --no-build-isolation --no-index --target plugins
  export PYTHONPATH=$PWD/plugins:$PYTHONPATH; }
"""
_MEASURED_SHELL = """
batchfit() {
  case $1 in
    tune) case $2 in *.py) dtypes="--dtypes as-is" ;; *) dtypes="--dtypes fp32" ;; esac
      less="--max-batch-size 2"
      case $2 in hf:*) less+=" --set model.args.num_hidden_layers=1" ;; esac
      python "$REPOSITORY/tests/quick_jobs.py" tune "$2" $less $dtypes "${@:3}" ;;
    *) command batchfit "$@" ;;
  esac
}
"""
_PYTHON = """
import batchfit, os, pytest, runpy
runpy.run_path(os.environ["REPOSITORY"] + "/tests/quick_jobs.py")["hurry"](pytest.MonkeyPatch())
load, quick = batchfit.Spec.load, {"limits.max_batch_size": 2, "dtypes": "fp32"}
batchfit.Spec.load = lambda source, overrides=None: load(source, (overrides or {}) | quick)
"""
_UNMEASURED_SHELL = """
batchfit() {
  case $1 in serve) serve "$@" ;; *) python "$REPOSITORY/tests/unmeasured_jobs.py" "$@" ;; esac
}
git() { cp after/rate rate; }
GITHUB_BASE_REF=main
GITHUB_STEP_SUMMARY=/dev/stdout
"""
_JOB = "{model: 'python:model.py:make_model', dataset: {source: 'python:model.py:make_loader'}}"


def _fenced(pages=PAGES):
    for page in pages:
        for index, (language, code) in enumerate(_FENCED.findall(page.read_text())):
            marks = [pytest.mark.xdist_group("docs")] if _USES_THE_SERVICE.search(code) else []
            if language in ("sh", "python", "yaml"):
                yield pytest.param(language, code, id=f"{page.stem}-{index}", marks=marks)


def _indented(language, pages=PAGES):
    """A block may mix commands and Python."""
    for page in pages:
        for index, block in enumerate(_INDENTED.findall(_FENCED.sub("", page.read_text()))):
            lines = (code := textwrap.dedent(block)).splitlines()
            if code.startswith("on: "):
                (job,) = yaml.safe_load(code)["jobs"].values()
                shell, python = [step["run"] for step in job["steps"] if "run" in step], []
            elif code.startswith("$ "):
                shell, python = [line[2:] for line in lines if line.startswith("$ ")], []
            elif re.match(r"import batchfit|batchfit |git |(\w+ = )?batchfit\.", code):
                shell = [line for line in lines if line.startswith(("batchfit ", "git "))]
                python = [line for line in lines if line not in shell]
            else:
                continue
            if lines := {"sh": shell, "python": python}[language]:
                yield pytest.param("\n".join(lines), id=f"{page.stem}-{index}")


def _commands_not_run(page):
    """Reads the page line by line, so that it also sees blocks that the patterns above miss."""
    cases = [*_fenced([page]), *_indented("sh", [page]), *_indented("python", [page])]
    run = {line.strip() for case in cases for line in case.values[-1].splitlines()}
    is_fenced = shows_output = False
    for line in page.read_text().splitlines():
        text = line.strip()
        is_fenced ^= text.startswith(("```", "~~~"))
        if not (is_fenced or line.startswith("    ")):
            shows_output &= not text
        elif text.startswith("$ ") or not shows_output:
            shows_output |= text.startswith("$ ")
            command = text.removeprefix("$ ").removeprefix("- run: ")
            if _COMMAND.match(command) and command not in run:
                yield command


def _run(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "REPOSITORY": str(REPOSITORY)} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("docs")) as running:
        yield running


@pytest.mark.long
@pytest.mark.parametrize(("language", "code"), list(_fenced()))
def test_the_example_works(language, code, request, tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    if language == "yaml":
        (tmp_path / "job.yaml").write_text(code)
        assert batchfit.Spec.load(tmp_path / "job.yaml").model.source in code
        language, code = "sh", "batchfit tune job.yaml"
    if "docker" in code:
        need(
            shutil.which("docker")
            and not subprocess.run(["docker", "compose", "version"]).returncode,
            "Compose",
        )
    variables = {}
    if _USES_THE_SERVICE.search(code):
        service = request.getfixturevalue("service")
        variables = {"BATCHFIT_HOME": str(service.home), "BATCHFIT_TOKEN": service.token}
        code = code.replace("http://127.0.0.1:8470", service.url)
    command = {
        "sh": ["bash", "-c", _SHELL + _MEASURED_SHELL + code],
        "python": [sys.executable, "-c", _PYTHON + code],
    }[language]
    done = _run(command, tmp_path, **variables)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture
def readers_project(tmp_path, monkeypatch):
    """Its commit `after` is 15% slower than `before`, which is checked out."""
    for name, rate in ((".", 1000), ("before", 1000), ("after", 850)):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        shutil.copy(REPOSITORY / "examples/own_script/train.py", folder)
        cell = {"cell_type": "code", "source": (folder / "train.py").read_text()}
        (folder / "train.ipynb").write_text(json.dumps({"cells": [cell], "nbformat": 4}))
        (folder / "job.yaml").write_text(_JOB)
        shutil.copy(REPOSITORY / "examples/own_model/model.py", folder)
        (folder / "rate").write_text(str(rate))
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    for folder in ("examples", "examples/own_script"):
        (tmp_path / folder / "rate").write_text("1000")
    git(committed(tmp_path, {}), "update-ref", "refs/remotes/origin/main", "main")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.long
@pytest.mark.parametrize("code", list(_indented("sh")))
def test_the_indented_commands_are_taken(code, readers_project):
    done = _run(["bash", "-c", _SHELL + _UNMEASURED_SHELL + code], readers_project)
    last = re.findall(r"batchfit (\S+)", code)[-1]
    status, printed = {
        "tune": (0, "Use batch size"),
        "apply": (0, "nothing to apply"),
        "check": (0, "No regression"),
        "diff": (1, "samples/s fell"),
        "compare": (0, "Stand-in A100"),
        "serve": (0, ""),
        "--help": (0, "Commands:"),
    }[last]
    assert (done.returncode, printed in done.stdout) == (status, True), done.stdout + done.stderr


def _trainers(folder):
    """The reader's objects for a line about transformers, and for one about Lightning."""
    import lightning
    import torch
    import transformers

    class Module(lightning.LightningModule):
        def training_step(self, batch): ...

    rows = torch.utils.data.TensorDataset(torch.ones(64, 2))
    arguments = transformers.TrainingArguments(folder, use_cpu=True)
    return {"trainer": transformers.Trainer(torch.nn.Linear(2, 2), arguments, None, rows)}, {
        "trainer": lightning.Trainer(accelerator="cpu", logger=False),
        "module": Module(),
        "datamodule": lightning.LightningDataModule.from_datasets(rows, batch_size=4),
    }


@pytest.mark.long
@pytest.mark.xdist_group("learning")
@pytest.mark.parametrize("code", list(_indented("python")))
def test_the_indented_python_runs(code, readers_project, monkeypatch):
    jobs = unmeasured_jobs.install(monkeypatch)
    Path("before.json").write_text(batchfit.tune("job.yaml").model_dump_json())
    names, (usual, of_lightning) = {"batchfit": batchfit}, _trainers(readers_project)
    for line in code.splitlines():
        names |= of_lightning if "Lightning" in line else usual
        exec(line, names)
    assert len(jobs) == 1 + code.count("batchfit.tune(")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_in_a_code_block_is_run(page):
    assert list(_commands_not_run(page)) == []


@pytest.mark.parametrize(
    "block",
    [
        "```console\nbatchfit devices\n```",
        "```sh\n$ batchfit devices\n```",
        "- A list:\n  ```sh\n  curl localhost\n  ```",
        "    make test",
        "    cd project\n    X=1 docker compose up",
        "    import torch\n    batchfit.tune(model=model)",
    ],
)
def test_a_command_that_is_not_run_is_noticed(block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"Text.\n\n{block}\n")
    assert len(list(_commands_not_run(page))) == 1
