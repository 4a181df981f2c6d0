"""The probe in another Python."""

import os
import subprocess
import sys
import sysconfig

import pytest

import batchfit
from backends import Backend
from batchfit import Spec, SpecError
from batchfit._descriptor.frameworks import framework_for
from batchfit._process import launcher
from support import OLDEST_TENSORFLOW, REPOSITORY

_SEALED = """
import importlib.util
import tensorflow as tf

def build():
    ours = ("batchfit", "batchfit_cli", "optuna", "pydantic", "psutil", "torch")
    assert [name for name in ours if importlib.util.find_spec(name)] == []
    import the_users_own
    return tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(4)])
"""


@pytest.mark.long
@pytest.mark.parametrize("forks", [True, False], ids=["as on Linux", "as on macOS"])
def test_nothing_of_ours_leaks_into_a_second_environment(tmp_path, monkeypatch, forks):
    monkeypatch.setattr(launcher, "CAN_FORK", forks)
    (tmp_path / "model.py").write_text(_SEALED)
    (tmp_path / "library").mkdir()
    (tmp_path / "library/the_users_own.py").touch()
    path = (REPOSITORY / "tuners", sysconfig.get_path("purelib"), tmp_path / "library")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, path)))
    spec = Backend("tensorflow", OLDEST_TENSORFLOW).descriptor("python:model.py:build")
    report = batchfit.tune(spec, root=tmp_path, dtypes="fp32", limits={"max_batch_size": 1})
    assert (report.error, report.environment.framework_version[:4]) == (None, "2.12")
    assert any(name.endswith("METADATA") for name in report.workload.files)


def test_an_environment_without_the_framework_says_so(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    error = batchfit.tune("torchvision:resnet18", interpreter=tmp_path).error
    assert (error.code, "'torch' is not installed" in error.message) == ("missing_extra", True)


def test_what_is_no_python_is_refused():
    with pytest.raises(SpecError, match="is not a program"):
        batchfit.tune("torchvision:resnet18", interpreter="no/python")
    assert batchfit.tune("torchvision:resnet18", interpreter="true").error.code == "bad_interpreter"


@pytest.mark.parametrize(
    ("files", "framework"),
    [
        ({"model.py": "def build():\n    import keras"}, "tensorflow"),
        ({"model.py": "from . import net", "net.py": "from tensorflow import keras"}, "tensorflow"),
        ({"model.py": "import feed, timm", "feed.py": "import tensorflow"}, "torch"),
        ({"model.py": "import model\nimport json"}, "auto"),
        ({"model.py": "def ("}, "auto"),
    ],
)
def test_the_framework_is_read_from_the_imports(tmp_path, files, framework):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert (
        framework_for(Spec.load({"model": "python:model.py:build", "root": tmp_path})) == framework
    )
