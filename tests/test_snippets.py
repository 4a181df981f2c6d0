"""Each snippet is executed, and what ran is compared with the recommendation."""

import pytest
import torch

from batchfit import BatchfitError, Report

pytestmark = pytest.mark.xdist_group("in-process tensorflow")
_CASES = [
    ("train", "fp32", 1, torch.float32),
    ("train", "bf16", 2, torch.bfloat16),
    ("infer", "bf16-true", 1, torch.bfloat16),
]


def _report(mode, dtype, accumulation, **workload):
    best = {"batch_size": 4, "dtype": dtype, "accumulation_steps": accumulation, "device": "cpu"}
    model = {"model_class": "", "parameters": 1, "trainable_parameters": 1, "input_shapes": []}
    return Report(
        spec={"model": "python:model.py:build", "mode": mode},
        status="succeeded",
        stop_reason="converged",
        elapsed_seconds=1,
        workload=model | workload,
        recommendation=best | {"confirmed": True, "samples_per_second": 1, "reason": ""},
    )


class Watched(torch.nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.seen, self.updates = [], []
        self.optimizer = torch.optim.SGD(self.parameters())
        self.optimizer.register_step_post_hook(lambda *_: self.updates.append(1))

    def forward(self, x):
        output = super().forward(x)
        self.seen.append((len(output), output.dtype))
        return output

    def ran(self, mode, accumulation, dtype):
        updates = 4 // accumulation if mode == "train" else 0
        return (self.seen, len(self.updates)) == ([(4, dtype)] * 4, updates)


_ROWS = torch.utils.data.TensorDataset(torch.rand(16, 8), torch.randint(3, (16,)))
_LOSS = torch.nn.functional.cross_entropy


@pytest.mark.parametrize(
    ("mode", "dtype", "steps", "ran"), [*_CASES, ("train", "fp16", 2, torch.float16)]
)
def test_torch(mode, dtype, steps, ran):
    model = Watched()
    with torch.no_grad():
        model.weight.zero_()
    names = {"model": model, "dataset": _ROWS, "optimizer": model.optimizer}
    # A small loss, or the scaler would skip its first steps.
    exec(_report(mode, dtype, steps).snippet(), names | {"loss_fn": lambda *a: _LOSS(*a) / 100})
    assert model.ran(mode, steps, ran)


@pytest.mark.parametrize(("mode", "dtype", "steps", "ran"), _CASES)
def test_lightning(mode, dtype, steps, ran, tmp_path, monkeypatch):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Watched()

        def training_step(self, batch):
            return _LOSS(self.net(batch[0]), batch[1])

        def predict_step(self, batch):
            return self.net(batch[0])

        def configure_optimizers(self):
            return self.net.optimizer

    monkeypatch.chdir(tmp_path)
    model = Module()
    exec(_report(mode, dtype, steps).snippet("lightning"), {"model": model, "dataset": _ROWS})
    assert model.net.ran(mode, steps, ran)


@pytest.mark.parametrize(("mode", "dtype", "steps", "ran"), _CASES)
def test_transformers(mode, dtype, steps, ran, tmp_path, monkeypatch):
    from transformers import Trainer

    class Model(Watched):
        def forward(self, x, labels):
            return {"loss": _LOSS(super().forward(x.to(self.weight.dtype)), labels).float()}

    monkeypatch.chdir(tmp_path)
    model, rows = Model(), [{"x": x, "labels": y} for x, y in _ROWS]
    exec(_report(mode, dtype, steps).snippet("hf"), names := {"model": model})
    names["args"].num_train_epochs, names["args"].save_strategy = 1, "no"
    trainer = Trainer(model, names["args"], train_dataset=rows, optimizers=(model.optimizer, None))
    trainer.train() if mode == "train" else trainer.predict(rows)
    assert model.ran(mode, steps, ran)


@pytest.mark.parametrize("is_saved", [False, True])
@pytest.mark.parametrize(("mode", "dtype", "steps", "ran"), _CASES)
def test_keras(mode, dtype, steps, ran, is_saved, request):
    import tensorflow as tf

    def build_model():
        layer = tf.keras.layers.Dense(3, dtype="float32" if is_saved else None)
        return tf.keras.Sequential([tf.keras.Input((8,)), layer])

    request.addfinalizer(lambda: tf.keras.mixed_precision.set_global_policy("float32"))
    dataset = tf.data.Dataset.from_tensor_slices((tf.ones((16, 8)), tf.ones((16, 3))))
    optimizer = tf.keras.optimizers.SGD()
    names = {"build_model": build_model, "dataset": dataset, "optimizer": optimizer, "loss": "mse"}
    exec(_report(mode, dtype, steps, keeps_saved_policy=is_saved).snippet("keras"), names)
    assert f"torch.{names['model'](tf.ones((1, 8))).dtype.name}" == str(ran)
    assert int(optimizer.iterations) == (4 // steps if mode == "train" else 0)


def test_a_saved_keras_model_predicts_the_same_after_its_snippet(request):
    import tensorflow as tf

    layers, rows = tf.keras.layers, tf.random.stateless_normal((16, 5, 8), (0, 0), mean=3)
    (scale := layers.Normalization()).adapt(rows)
    saved = tf.keras.Sequential(
        [tf.keras.Input((5, 8)), scale, layers.TimeDistributed(layers.Dense(3))]
    )
    expected = saved(rows).numpy()
    request.addfinalizer(lambda: tf.keras.mixed_precision.set_global_policy("float32"))
    names = {"build_model": lambda: saved, "dataset": tf.data.Dataset.from_tensor_slices(rows)}
    exec(_report("infer", "fp16", 1, keeps_saved_policy=True).snippet("keras"), names)
    assert names["model"](rows).numpy() == pytest.approx(expected, abs=0.05)
    assert names["model"].layers[-1].layer.compute_dtype == "float16"


def test_an_unknown_target_and_a_missing_answer_are_errors():
    report = _report("train", "fp32", 1)
    with pytest.raises(BatchfitError, match="did you mean 'lightning'"):
        report.snippet("lighting")
    with pytest.raises(BatchfitError, match="no recommendation"):
        report.model_copy(update={"recommendation": None}).snippet()
