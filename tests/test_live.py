"""Live objects, from scripts without a main guard and from a notebook."""

import functools
import operator
import subprocess
import sys
import threading

import nbclient
import nbformat
import pytest
import torch

import batchfit
from batchfit._tuning.live import LiveObjects
from batchfit_probe.project.project import Project
from support import QUICK_COMMAND

_QUICK = 'device="cpu", dtypes="fp32", objective="throughput", limits={"max_batch_size": 2}'
_TORCH = """
import copy, random, numpy, torch, batchfit

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.BatchNorm1d(4))
    def forward(self, x):
        return self.layers(x)

class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 50
    def __getitem__(self, index):
        return torch.rand(8), index % 4

def state(model):
    tensors = [t.tolist() for t in (*model.state_dict().values(), torch.get_rng_state())]
    grads = [p.grad for p in model.parameters()]
    return tensors, grads, model.training, random.getstate(), numpy.random.get_state()[1].tolist()

model, dataset, keys = Net().eval(), Rows(), {}
"""
_TUNE = f"""
import pytest, runpy
runpy.run_path({QUICK_COMMAND[1]!r})["hurry"](pytest.MonkeyPatch())
before = state(model)
report = batchfit.tune(model=model, dataset=dataset, **keys, {_QUICK})
assert report.error is None, report.error
assert report.recommendation.confirmed and report.workload.dataset_size == 50
assert state(model) == before
assert batchfit.Report.model_validate_json(report.model_dump_json()) == report
print("tuned", report.spec.model.source, report.environment.framework)
"""
# Each spawned worker imports PyTorch, so the loader is not timed with other numbers of them.
_SPAWNED_WORKER = """
from batchfit._analysis.bottleneck import BottleneckMeasurer, Measurements
BottleneckMeasurer.run = lambda *_, **__: Measurements()
dataset = torch.utils.data.DataLoader(Rows(), num_workers=1, multiprocessing_context="spawn")
keys = {"loss": lambda m, b: m(b[0]).sum(), "optimizer": lambda m: torch.optim.SGD(m.parameters())}
"""
_LIGHTNING = """
import lightning

class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()
    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())

model = Lit()
"""
_KERAS = """
import random, numpy, keras, tensorflow as tf, batchfit

class Double(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def own_loss(targets, outputs):
    return keras.losses.sparse_categorical_crossentropy(targets, outputs, from_logits=True)

def state(model):
    values = [v.numpy().tolist() for v in (*model.variables, *model.optimizer.variables)]
    return values, random.getstate(), numpy.random.get_state()[1].tolist()

layers = [Double(), keras.layers.Dropout(0.1), keras.layers.Dense(4, activation=lambda x: x / 2)]
model, keys = keras.Sequential([keras.Input((8,)), *layers]), {}
model.compile("adam", own_loss)
rows = tf.data.Dataset.range(50).map(lambda n: (tf.fill([8], tf.cast(n, "float32")), n % 4))
dataset = rows.batch(8)
"""
_long = pytest.mark.long


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        pytest.param(_TORCH + _SPAWNED_WORKER, "live:Net torch", id="torch", marks=_long),
        pytest.param(_TORCH + _LIGHTNING, "live:Lit torch", id="lightning", marks=_long),
        pytest.param(_KERAS, "live:Sequential tensorflow", id="keras", marks=_long),
    ],
)
def test_a_script_without_a_main_guard_runs_once_and_keeps_its_objects(tmp_path, code, printed):
    (tmp_path / "train.py").write_text(code + _TUNE)
    done = subprocess.run(
        [sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == f"tuned {printed}\n", done.stderr


@_long
def test_a_notebook_does_too():
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, (_TORCH, _TUNE))))
    nbclient.NotebookClient(notebook, timeout=300).execute()
    assert "tuned live:" in "".join(out.get("text", "") for out in notebook.cells[1].outputs)


class _Doubling:
    def __call__(self, value=21):
        return 2 * value


@pytest.mark.parametrize("key", ["model", "dataset", "dataset.batch", "loss", "optimizer"])
@pytest.mark.parametrize("function", [functools.partial(operator.mul, 2), _Doubling()])
def test_any_callable_reaches_the_probe_as_a_function(tmp_path, monkeypatch, key, function):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    live = LiveObjects()
    (source,) = live.name({key: function}).values()
    assert Project(str(tmp_path), None, live.pack(tmp_path)).function(source)(4) == 8


@_long
@pytest.mark.as_shipped
def test_partials_make_the_model_its_batches_and_its_optimizer():
    report = batchfit.tune(
        model=functools.partial(torch.nn.Linear, 8, 4),
        dataset={"batch": functools.partial(lambda width, size: torch.rand(size, width), 8)},
        optimizer=functools.partial(torch.optim.SGD, lr=0.1),
        device="cpu",
        dtypes="fp32",
        limits={"max_batch_size": 2},
    )
    assert (report.error, report.spec.model.source) == (None, "live:Linear")
    assert report.workload.parameters == 36


@_long
def test_a_compiled_model_is_measured_compiled_unless_the_caller_says_otherwise():
    plain, in_place = torch.nn.Linear(8, 4), torch.nn.Sequential(torch.nn.Linear(8, 4))
    in_place[0].compile()
    assert "compile" not in LiveObjects().name({"model": plain})
    for model in (torch.compile(plain), in_place):
        assert LiveObjects().name({"model": model})["compile"] is True
        assert LiveObjects().name({"model": model, "compile": False})["compile"] is False
        assert "compile" not in LiveObjects().name({"model": model, "runtime": "tvm"})


def _locked():
    model = torch.nn.Linear(8, 4)
    model.lock = threading.Lock()
    return model


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": _locked()}, "cannot be copied to the probe .*lock"),
        (
            {"optimizer": torch.optim.SGD(_locked().parameters())},
            "parameters that the model does not",
        ),
        (
            {"model": _locked, "optimizer": torch.optim.SGD(_locked().parameters())},
            "belongs to one built model",
        ),
        ({"interpreter": sys.executable}, "run in your own Python"),
        ({"model": "live:Net"}, "an object that is gone"),
    ],
    ids=range(5),
)
def test_what_cannot_be_copied_is_named(keys, words):
    with pytest.raises(batchfit.SpecError, match=words):
        batchfit.tune({"model": torch.nn.Linear(8, 4), "dataset": {"inputs": 8}} | keys)
