"""What each kind of job declares, and what follows from that."""

import time

import pytest

import batchfit
from batchfit import Spec, SpecError
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.kinds import KINDS
from batchfit._descriptor.kinds.programs import PROGRAMS
from batchfit._tuning.preflight import preflight

_RATE = ["--lr", "{learning_rate}"]
_JOBS = {
    "plain": {"model.source": "hf:a/b"},
    "script": {"model.source": "script:t.py"},
    "script with a rate": {"model.source": "script:t.py", "model.argv": _RATE},
    "notebook": {"model.source": "script:t.ipynb"},
    "trainer": {"model.source": "live:Trainer(Net)"},
    "generation": {"model.source": "hf:a/b", "mode": "generate"},
    "learning": {"model.source": "hf:a/b", "objective": "learning", "dataset.source": "npz:a"},
    "training time": {"model.source": "hf:a/b"},
    "training": {"model.source": "hf:a/b"},
}
_VALUES = {
    "model.settings": {"batch_size": "a.py:N"},
    "model.argv": ["-x"],
    "model.launcher": ["torchrun"],
    "model.args": {"n": 1},
    "model.generation": {"num_beams": 2},
    "model.full_calls": True,
    "dataset.batch": "python:a.py:f",
    "dataset.source": "npz:a",
    "loss": "mse",
    "optimizer": "sgd",
    "compile": True,
    "mode": "infer",
    "options": ["threads"],
    "sampler": "tpe",
}
# Other checks refuse these first: they need further keys.
_NEVER_ALONE = ("runtime", "dataset.args")


def _with(job, entry):
    key, _, value = entry.partition("=")
    return {**job, key: value or _VALUES.get(key, 2)}


def _problems(keys):
    with pytest.raises(SpecError) as caught:
        Spec.load({}, keys)
    return [tuple(problem) for problem in caught.value.problems]


@pytest.mark.parametrize(
    ("kind", "entry"),
    [(kind, entry) for kind in KINDS for entry in kind.refuses if entry not in _NEVER_ALONE],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_kind_refuses_what_it_declares(kind, entry):
    expected = entry.partition("=")[0], kind.refuses[entry]
    job = _JOBS[kind.name]
    if entry == "model.launcher" and kind.name == "learning":
        job = _JOBS["script"] | {"objective": "learning"}
    assert _problems(_with(job, entry)) == [expected]


@pytest.mark.parametrize(
    ("kind", "key"),
    [(kind, key) for kind in KINDS for key in kind.adds],
    ids=lambda value: getattr(value, "name", value),
)
def test_a_key_that_a_kind_adds_is_for_that_kind_only(kind, key):
    assert key in Spec.load({}, _with(_JOBS[kind.name], key))._keys()
    other = {"model.source": "hf:a/b", "mode": "infer"}
    assert _problems(_with(other, key)) == [(key, kind.adds[key])]


@pytest.mark.parametrize("job", _JOBS.values(), ids=_JOBS)
def test_every_job_has_one_kind_of_program(job):
    assert sum(program.holds(job) for program in PROGRAMS) == 1


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))

    def script(code, files=(), **keys):
        for name, text in {"train.py": code, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text.replace("; ", "\n"))
        return Spec.load({"model": "script:train.py", "root": tmp_path, **keys})

    return script


_JAX = "import jax; jax.value_and_grad(f); "
_KERAS_ON = "import os; os.environ['KERAS_BACKEND'] = '{}'; import keras; keras.Sequential()"


@pytest.mark.parametrize(
    ("code", "files", "named"),
    [
        ("import argparse, jax.numpy as jnp, numpy", {}, "JAX"),
        ("from flax import linen as nn; nn.Dense(3)", {}, "JAX"),
        (_JAX + "from torch.utils.data import DataLoader; DataLoader(d)", {}, "JAX"),
        ("import jax, torch, torchvision; torchvision.datasets.MNIST()", {}, "JAX"),
        (_JAX + "import tensorflow as tf; tf.data.Dataset; tf.keras.datasets.mnist", {}, "JAX"),
        (_JAX + "import transformers, some_library", {}, "JAX"),
        ("from nets.mlp import run", {"nets/mlp.py": "import jax"}, "JAX"),
        ("import mlx.core as mx, mlx.nn as nn; nn.Linear(1, 2)", {}, "MLX"),
        ("import paddle; paddle.nn.Linear(1, 2); loss.backward()", {}, "PaddlePaddle"),
        ("import mindspore", {}, "MindSpore"),
        ("import numpy, tqdm, time", {}, "NumPy"),
        ("import numpy; from sklearn.neural_network import MLPClassifier", {}, "scikit-learn"),
        (_KERAS_ON.format("jax"), {}, "Keras on its jax backend"),
        ("import keras; keras.Model()", {"keras.json": '{"backend": "jax"}'}, "Keras on its jax"),
    ],
)
def test_a_script_of_a_framework_that_cannot_be_watched_is_refused_at_once(
    script, code, files, named
):
    spec, started = script(code, files), time.monotonic()
    with pytest.raises(SpecError, match=f"model.source: the script runs its model in {named}"):
        batchfit.tune(spec)
    assert time.monotonic() - started < 10


@pytest.mark.parametrize(
    ("code", "files", "framework"),
    [
        ("import numpy, stable_baselines3", {}, "auto"),
        ("import numpy; from ultralytics import YOLO", {}, "auto"),
        ("import sklearn, sentence_transformers", {}, "auto"),
        ("import numpy; from fastai.vision.all import *", {}, "auto"),
        ("import jax, stable_baselines3", {}, "auto"),
        ("import numpy, importlib; importlib.import_module(name)", {}, "auto"),
        ("import numpy, net", {"net.py": "not Python that this version reads"}, "auto"),
        ("import numpy, net", {"net.py": "import torch"}, "torch"),
        ("import numpy, my.net", {"my/net.py": "", "my/__init__.py": "import torch"}, "torch"),
        (_JAX + "from torch import nn; nn.Linear(1, 2)", {}, "torch"),
        ("import jax, tensorflow as tf; tf.keras.Sequential()", {}, "tensorflow"),
        ("import numpy, keras; keras.Sequential()", {}, "tensorflow"),
        (_KERAS_ON.format("torch"), {}, "torch"),
    ],
)
def test_a_script_that_may_reach_pytorch_or_keras_is_started(script, code, files, framework):
    assert framework_for(preflight(script(code, files))) == framework


def test_a_stated_framework_overrules_the_imports(script):
    assert framework_for(preflight(script("import numpy", framework="torch"))) == "torch"
