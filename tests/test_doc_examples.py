"""Every code block of the README and the docs is run, with fewer sizes to try.

What cannot be run from within the tests is checked instead: `make` plans its targets without
running them, and Compose reads its files without starting them.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from batchfit import Spec
from running_service import serving
from support import REPOSITORY, need

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
BLOCKS = [
    pytest.param(*block, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text()))
]
_SHELL = """
set -e
batchfit() {
  case $1 in
    tune) case $2 in *.py) dtypes= ;; *) dtypes="--dtypes fp32" ;; esac
      case $3 in --batch-size) less="--time 30s" ;; *) less="--max-batch-size 2" ;; esac
      command batchfit tune "$2" $less $dtypes "${@:3}" ;;
    diff) command batchfit "$@" --max-slowdown 100% --max-memory-growth 100% ;;
    serve) BATCHFIT_HOME=$PWD/home command batchfit "$@" --port 0 > served &
      until grep -q dashboard served; do kill -0 $!; sleep 0.2; done; pkill -P $! || kill $! ;;
    *) command batchfit "$@" ;;
  esac
}
make() { command make --dry-run -C "$REPOSITORY" "$@"; }
docker() { cd "$REPOSITORY"; command docker "${@:1:$#-2}" config --quiet; }
pip() { python -m pip "$@" --no-build-isolation --no-index --target plugins
  PYTHONPATH=plugins:$PYTHONPATH; }
"""
_PYTHON = """
import batchfit
load, quick = batchfit.Spec.load, {"limits.max_batch_size": 2, "dtypes": "fp32"}
batchfit.Spec.load = lambda source, overrides=None: load(source, (overrides or {}) | quick)
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("docs")) as running:
        yield running


@pytest.mark.long
@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_the_example_works(language, code, service, tmp_path):
    shutil.copytree(REPOSITORY / "examples", tmp_path / "examples")
    if language == "yaml":
        (tmp_path / "job.yaml").write_text(code)
        assert Spec.load(tmp_path / "job.yaml").model.source in code
        language, code = "sh", "batchfit tune job.yaml"
    if "docker" in code:
        need(
            shutil.which("docker")
            and not subprocess.run(["docker", "compose", "version"]).returncode,
            "Compose",
        )
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "REPOSITORY": str(REPOSITORY),
        "BATCHFIT_HOME": str(service.home),
        "BATCHFIT_TOKEN": (service.home / "token").read_text().strip(),
    }
    code = code.replace("http://127.0.0.1:8470", service.url)
    command = {
        "sh": ["bash", "-c", _SHELL + code],
        "python": [sys.executable, "-c", _PYTHON + code],
    }[language]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
