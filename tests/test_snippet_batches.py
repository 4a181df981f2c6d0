"""Each snippet is run on each form of batch, with the record that a probe made of it."""

import runpy
import sys

import numpy
import pytest
import torch

from batchfit import Report, Spec
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.serving.step_session import StepSession
from support import ZOO, descriptor

pytestmark = pytest.mark.xdist_group("in-process tensorflow")
_FORMS = runpy.run_path(str(ZOO / "forms.py"))
_ALL = list(range(12))


def _report(spec, workload, dtype="fp32"):
    best = {"batch_size": 4, "dtype": dtype, "accumulation_steps": 1, "device": "cpu"}
    model = {"model_class": "", "parameters": 1, "trainable_parameters": 1, "input_shapes": []}
    return Report(
        spec=spec,
        status="succeeded",
        stop_reason="converged",
        elapsed_seconds=1,
        workload=model | workload,
        recommendation=best | {"confirmed": True, "samples_per_second": 1, "reason": ""},
    )


@pytest.fixture
def measured(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def measured(model, args, mode, dtype="fp32", key="source", function="data"):
        dataset = {key: f"python:forms.py:{function}", "args": args}
        spec = descriptor("", model=f"python:forms.py:{model}", dataset=dataset, mode=mode)
        (session := StepSession(Torch())).open("cpu")
        data = session.load(Spec.load(spec).model_dump(mode="json"), None, None)
        session.warm_up(4, dtype, 1)
        step = session.describe().step
        # The probe went to the project's folder, where a Trainer would leave its logs.
        monkeypatch.chdir(tmp_path)
        step = step if isinstance(step, dict) else vars(step)
        return _report(spec, {"step": step, "data_form": data.form}, dtype)

    return measured


def _run(code, model, data=None, **names):
    """The samples in each batch that the model saw."""
    optimizer = torch.optim.SGD(model.parameters())
    exec(code, {"model": model, "dataset": data, "loader": data, "optimizer": optimizer, **names})
    assert {len(batch) for batch in model.seen} == {4}
    return sorted(number for batch in model.seen for number in batch)


@pytest.mark.parametrize(("mode", "dtype"), [("train", "fp32"), ("infer", "bf16-true")])
@pytest.mark.parametrize(("form", "model"), _FORMS["MODELS"].items())
def test_torch_on_each_form_of_batch(measured, form, model, mode, dtype):
    report, model = measured(model, {"form": form}, mode, dtype), _FORMS[model]()
    assert "split(" not in report.snippet(), "the recorded call is used"
    assert _run(report.snippet(), model, _FORMS["data"](form)) == _ALL
    assert bool((model.weight != 1).any()) == (mode == "train")


@pytest.mark.parametrize("form", ["pair", "triple", "nested", "named", "unlabelled", "object"])
@pytest.mark.parametrize("mode", ["train", "infer"])
def test_a_report_of_the_first_release(form, mode):
    dataset = {"source": "python:forms.py:data"}
    report = _report(descriptor("Plain", dataset=dataset, mode=mode), {})
    model, loss = _FORMS[_FORMS["MODELS"][form]](), lambda output, targets: output.sum()
    assert _run(report.snippet(), model, _FORMS["data"](form), loss_fn=loss) == _ALL


@pytest.mark.parametrize("target", ["torch", "lightning"])
@pytest.mark.parametrize("kind", ["sampler", "batch_sampler", "fixed_sampler", "stream"])
def test_the_loader_keeps_its_collate_function_and_its_samples(measured, target, kind):
    import lightning

    class Module(lightning.LightningModule, _FORMS["OneInput"]):
        def training_step(self, batch):
            return self(batch[0]).sum()

        def forward(self, x):
            return _FORMS["OneInput"].forward(self, x)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    code = measured("OneInput", {"kind": kind}, "train", function="loader").snippet(target)
    names = {"make_batch_sampler": _FORMS["fixed_batches"]}
    assert _run(code, Module(), _FORMS["loader"](kind), **names) == [*range(100, 108)]


def test_a_batch_function(measured):
    report = measured("OneInput", {"first": 7}, "train", key="batch", function="make_batch")
    seen = _run(report.snippet(), _FORMS["OneInput"](), make_batch=_FORMS["make_batch"])
    assert set(seen) == {7, 8, 9, 10}


@pytest.mark.parametrize(
    "code",
    ["__import__('os').getcwd()", "F.torch.hub.load('a', 'b')", "batch.__class__", "0)\nprint(1"],
)
def test_a_strangers_code_is_not_pasted(code):
    step = {"call": "", "arguments": [code], "keywords": {code: code}, "loss_code": code}
    spec = descriptor("Plain", dataset={"source": "python:forms.py:data"})
    for record in (step, step | {"arguments": ["batch[0]"], "keywords": {}, "targets": code}):
        assert code not in _report(spec, {"step": record}).snippet()


@pytest.mark.parametrize(
    ("form", "is_recorded"),
    [(form, True) for form in ("arrays", "pipeline", "batched_pipeline", "batches", "dataset")]
    + [("arrays", False)],
)
def test_keras_on_each_form_of_data(form, is_recorded):
    import tensorflow as tf

    from batchfit_probe.backends.tensorflow.pipelines import Pipeline

    x, seen = numpy.arange(12, dtype="float32")[:, None], []

    class Recording(tf.keras.Sequential):
        def train_step(self, batch):
            tf.numpy_function(lambda rows: seen.append(rows[:, 0].tolist()), [batch[0]], [])
            return super().train_step(batch)

    class Batches(tf.keras.utils.Sequence):
        batch_size = 3

        def __len__(self):
            return 12 // self.batch_size

        def __getitem__(self, index):
            return (x[index * self.batch_size :][: self.batch_size],) * 2

    rows = tf.data.Dataset.from_tensor_slices((x, x))
    sources = {"arrays": (x, x), "pipeline": rows, "batched_pipeline": rows.batch(3)}
    dataset = (sources | {"batches": Batches(), "dataset": list(zip(x, x, strict=True))})[form]
    spec = descriptor("Plain", dataset={"source": "python:model.py:data"})
    report = _report(spec, {"data_form": Pipeline(dataset).form} if is_recorded else {})
    model = Recording([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    names = {"build_model": lambda: model, "dataset": dataset, "optimizer": "sgd", "loss": "mse"}
    exec(report.snippet("keras"), names)
    assert ([len(batch) for batch in seen], sorted(numpy.ravel(seen))) == ([4] * 3, _ALL)
