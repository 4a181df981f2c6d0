"""Each snippet is executed, and what ran is compared with the recommendation."""

import os
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from batchfit import BatchfitError, Report
from made_reports import made_report

pytestmark = pytest.mark.xdist_group("in-process tensorflow")
_CASES = [
    ("train", "fp32", 1, torch.float32),
    ("train", "bf16", 2, torch.bfloat16),
    ("infer", "bf16-true", 1, torch.bfloat16),
]


def _report(mode, dtype, accumulation, device="cpu", spec=None, **workload):
    best = {"batch_size": 4, "dtype": dtype, "accumulation_steps": accumulation, "device": device}
    model = {"model_class": "", "parameters": 1, "trainable_parameters": 1, "input_shapes": []}
    return Report(
        spec={"model": "python:model.py:build", "mode": mode} | (spec or {}),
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


def _arguments(report, model=None):
    exec(report.snippet("transformers"), names := {"model": model or Watched()})
    return names["args"]


@pytest.mark.parametrize(
    ("name", "kind", "momentum"),
    [("adamw", "AdamW", None), ("adam", "AdamW", None), ("sgd", "SGD", 0.9)],
)
def test_trainer_gets_the_optimizer_that_was_timed(name, kind, momentum):
    from transformers import Trainer

    args = _arguments(_report("train", "fp32", 1, spec={"optimizer": name}))
    made, options = Trainer.get_optimizer_cls_and_kwargs(args)
    assert (made.__name__, options.get("fused"), options.get("momentum")) == (kind, None, momentum)
    assert args.weight_decay == 0


def test_trainer_is_told_of_an_own_optimizer_and_keeps_no_predictions_on_the_gpu():
    own = _report("train", "fp32", 1, spec={"optimizer": "python:model.py:lion"})
    assert "optimizers=(your_optimizer, None)" in own.snippet("transformers")
    assert _arguments(_report("infer", "fp32", 1)).eval_accumulation_steps == 1


@pytest.mark.parametrize(
    ("device", "inherited", "expected"),
    [
        ("cuda:0", {}, ("CUDA_VISIBLE_DEVICES", "0")),
        ("cuda:1", {}, ("CUDA_VISIBLE_DEVICES", "1")),
        ("cuda:1", {"CUDA_VISIBLE_DEVICES": "4,6,7"}, ("CUDA_VISIBLE_DEVICES", "6")),
        ("rocm:2", {"CUDA_VISIBLE_DEVICES": "4,6,7"}, ("HIP_VISIBLE_DEVICES", "7")),
        ("xpu:1", {}, ("ZE_AFFINITY_MASK", "1")),
    ],
)
def test_trainer_sees_only_the_measured_gpu(device, inherited, expected, monkeypatch):
    unmasked = {k: v for k, v in os.environ.items() if "VISIBLE" not in k and "AFFINITY" not in k}
    monkeypatch.setattr(os, "environ", unmasked | inherited)
    for _ in ("once", "and again, as in a notebook"):
        _arguments(_report("train", "fp32", 1, device))
        assert expected in os.environ.items()


def test_a_mask_that_comes_too_late_is_an_error_and_several_gpus_get_none(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(AssertionError, match="before torch first uses a GPU"):
        _arguments(_report("train", "fp32", 1, "cuda:1"))
    assert "VISIBLE" not in _report("train", "fp32", 1, "cuda:1", {"world_size": 2}).snippet("hf")


@pytest.mark.parametrize("device", ["rocm:0", "xpu:0"])
def test_tf32_is_switched_on_without_trainer_on_other_makers_gpus(device, monkeypatch):
    switches = SimpleNamespace(allow_tf32=False, matmul=None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(torch.backends, "mkldnn", switches)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", partial(setattr, switches, "matmul"))
    report = _report("train", "tf32", 1, device)
    assert _arguments(report).tf32 is None
    is_xpu = device == "xpu:0"
    assert (switches.allow_tf32, switches.matmul) == ((True, None) if is_xpu else (False, "high"))
    assert ("mkldnn.allow_tf32" in report.snippet("torch")) == is_xpu


def test_compiling_does_not_switch_tf32_on(monkeypatch):
    from transformers import training_args

    switched, model = [], Watched()
    monkeypatch.setattr(training_args, "is_torch_tf32_available", lambda: True)
    monkeypatch.setattr(training_args, "enable_tf32", switched.append)
    _arguments(_report("train", "fp32", 1, spec={"compile": True}), model)
    assert (switched, model._compiled_call_impl is not None) == ([], True)


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing:FutureWarning")
@pytest.mark.parametrize("target", ["torch", "lightning"])
def test_a_hub_model_checkpoints_as_it_was_measured(target, tmp_path, monkeypatch):
    import lightning
    from transformers import GPT2Config, GPT2Model

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = GPT2Model(GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8))

        def forward(self, tokens):
            return self.net(tokens).last_hidden_state.mean(1)

        def training_step(self, batch):
            return _LOSS(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    monkeypatch.chdir(tmp_path)
    model, passes = Module(), []
    model.net.h[0].attn.register_forward_hook(lambda *_: passes.append(1))
    rows = torch.utils.data.TensorDataset(torch.randint(8, (4, 5)), torch.randint(3, (4,)))
    hub = {"source": "hf:gpt2", "args": {"gradient_checkpointing": True}}
    names = {"model": model, "dataset": rows, "optimizer": model.configure_optimizers()}
    exec(
        _report("train", "fp32", 1, spec={"model": hub}).snippet(target), names | {"loss_fn": _LOSS}
    )
    # The one batch runs forward again for its backward pass.
    assert len(passes) == 2
    own = _report("train", "fp32", 1, spec={"model": hub | {"source": "python:model.py:build"}})
    assert "checkpointing" not in own.snippet(target) + own.snippet("transformers")


@pytest.mark.parametrize(("device", "place"), [("cpu", "CPU:0"), ("cuda:1", "GPU:1")])
def test_keras_picks_its_device_after_tensorflow_has_started(device, place, monkeypatch):
    import tensorflow as tf
    from tensorflow.python.eager import context

    dataset, scopes = tf.data.Dataset.from_tensor_slices(tf.ones((4, 8))), []
    stand_in = [
        *tf.config.get_visible_devices(),
        tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU"),
    ]
    monkeypatch.setattr(context.context(), "_visible_device_list", stand_in)

    def build_model():
        scopes.append(context.context().device_name.rpartition("device:")[2])
        return tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(3)])

    names = {"build_model": build_model, "dataset": dataset}
    exec(_report("infer", "fp32", 1, device).snippet("keras"), names)
    assert scopes == [place]


def test_keras_with_xla_trains_with_an_optimizer_on_its_own_device():
    import tensorflow as tf

    model = tf.keras.Sequential([tf.keras.Input((8,)), tf.keras.layers.Dense(3)])
    dataset = tf.data.Dataset.from_tensor_slices((tf.ones((8, 8)), tf.ones((8, 3))))
    given = tf.keras.optimizers.SGD(0.5)
    names = {"build_model": lambda: model, "dataset": dataset, "optimizer": given, "loss": "mse"}
    exec(_report("train", "fp32", 1, spec={"compile": True}).snippet("keras"), names)
    assert (int(given.iterations), int(model.optimizer.iterations)) == (0, 2)
    assert float(model.optimizer.learning_rate) == 0.5


def test_lightning_is_refused_on_a_device_that_it_lacks():
    from lightning.pytorch.accelerators import AcceleratorRegistry

    assert "xpu" not in AcceleratorRegistry.available_accelerators()
    with pytest.raises(BatchfitError, match="no xpu accelerator; use the torch snippet"):
        _report("train", "fp32", 1, "xpu:0").snippet("lightning")


@pytest.mark.parametrize("target", ["torch", "lightning", "transformers", "keras"])
def test_an_inconclusive_snippet_says_so_first(target):
    unsure, sure = (made_report(verdict=v).snippet(target) for v in ("inconclusive", "use"))
    assert unsure.startswith("# INCONCLUSIVE")
    assert unsure.endswith(sure)
    assert sure.startswith("# Needs your")


def test_an_unknown_target_and_a_missing_answer_are_errors():
    report = _report("train", "fp32", 1)
    with pytest.raises(BatchfitError, match="did you mean 'lightning'"):
        report.snippet("lighting")
    with pytest.raises(BatchfitError, match="no recommendation"):
        report.model_copy(update={"recommendation": None}).snippet()
