"""A LightningModule runs under a real Trainer, with its hooks, callbacks and optimizers."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch.lightning_fit import PausedFit
from batchfit_probe.backends.pytorch.steps import Inference, Training
from batchfit_probe.backends.steps import Context, Results, Steps
from batchfit_probe.data.structures import mapped
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import refusal

_PLANNED_EPOCHS = 100
# Optimizers may take turns, and one may stay idle for good.
_MOST_WARM_UP_STEPS = 24
HOST_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device")


def _lightning_package(model: torch.nn.Module) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`, whichever the model is built on; else None."""
    for base in type(model).__mro__:
        if base.__name__ == "LightningModule":
            return import_module(base.__module__.removesuffix(".core.module"))
    return None


def _defines(model: Any, *hooks: str) -> bool:
    package = _lightning_package(model)
    return package is not None and any(
        getattr(type(model), hook) is not getattr(package.LightningModule, hook) for hook in hooks
    )


class LightningTraining(Training):
    """Each `compute` is one batch of `Trainer.fit`. A subclass can bring its own `_trainer`."""

    model: Any
    keeps_modes = takes_targets = True
    _how_to_train_all = "If they train only later or on other batches, start from that state."

    def __init__(self, model: Any, context: Context) -> None:
        self._package = _lightning_package(model)
        super().__init__(model, context)
        self._own_step = model.training_step
        self.takes_host_batch = _defines(model, *HOST_HOOKS)
        self._plugin_is_for: object = None
        self._is_evaluating = False

    @classmethod
    def takes(cls, model: Any) -> bool:
        return _defines(model, "training_step")

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        if accumulating and not self.repeatable:
            fix = "remove limits.effective_batch_size"
            raise refusal("bad_model", f"manual optimization accumulates by itself; {fix}")
        super().begin(precision, accumulating, shapes_vary)
        self._fit.rewind()
        # How many steps it takes until every optimizer has had its turn.
        self._cycle: int | None = None

    def compute(self, batch: Any) -> None:
        self._use_plugin()
        holds_update = self.repeatable and (self.accumulating or self._is_evaluating)
        self.result = self._fit.advance(batch, holds_update)

    def update(self) -> None:
        if self.accumulating:
            self._fit.update()

    def evaluate(self, batch: Any, loss_scale: float) -> Results:
        self._fit.rewind()
        self._fit.follow_module()  # the check may have moved it
        self._is_evaluating = True
        try:
            return super().evaluate(batch, loss_scale)
        finally:
            self._is_evaluating = False

    def loss_of(self, batch: Any) -> Any:
        self._use_plugin()
        return self._fit.loss_of(batch)

    def accepts(self, batch: Any) -> bool:
        """Only the Trainer can run the step, and that would update the weights."""
        return True

    def _called(self, batch: Any) -> dict[str, Any]:
        if self._job["loss"] != "auto":
            return super()._called(batch) | {"runner": "lightning"}
        own = {"runner": "lightning", "loss": "the module's own"}
        return record.of_whole("training_step", batch) | own

    def _next_step(self, message: str, batch: Any) -> str:
        return Steps._next_step(self, message, batch)

    def _how_to_call(self, batch: Any) -> str:
        fix = "If it takes another form, return that from dataset.batch or dataset.source."
        return f"training_step got {record.shown(batch)}. {fix}"

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        super()._compile(compiler)
        if self._job["loss"] == "auto":
            self.model.training_step = compiler(self._own_step)

    def _has_state(self) -> bool:
        """Not before every optimizer has had a turn with the state of all in place."""
        done = self._warm_up_steps
        if self._cycle is None and super()._has_state():
            self._cycle = done
        return done >= min(2 * (self._cycle or done + 1) - 1, _MOST_WARM_UP_STEPS)

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        model, named = self.model, super()._make_optimizers
        self.repeatable = model.automatic_optimization
        if ":" in self._job["optimizer"] or not _defines(model, "configure_optimizers"):
            model.configure_optimizers = lambda: named()
        if self._job["loss"] != "auto":
            if not self.repeatable:
                raise refusal("bad_loss", "manual optimization has its own losses; remove `loss`")
            model.training_step = lambda batch, batch_idx: self._loss(batch)
        self._drop_callbacks_that_do_not_train()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a loader and a Trainer that are ours
            self._fit = PausedFit(self._trainer(), model, self._datamodule())
        return list(self._fit.trainer.optimizers)

    def _trainer(self) -> Any:
        return quiet_trainer(self.model, self.device.torch_type, self._plugin(self._scaler))

    def _datamodule(self) -> Any:
        return None

    def _use_plugin(self) -> None:
        if self._plugin_is_for != (wanted := (self.precision, self._scaler)):
            self._fit.trainer.strategy.precision_plugin = self._plugin(self._scaler)
            self._plugin_is_for = wanted

    def _plugin(self, scaler: Any) -> Any:
        plugins, precision = self._package.plugins, self.precision
        half = "bf16" if precision.computes_in == "bfloat16" else "16"
        if precision.is_mixed:
            scaler = scaler if precision.scales_loss else None
            return plugins.MixedPrecision(f"{half}-mixed", self.device.torch_type, scaler)
        if precision.is_half:
            return plugins.HalfPrecision(f"{half}-true")
        return plugins.DoublePrecision() if precision.weights == "float64" else plugins.Precision()

    def _drop_callbacks_that_do_not_train(self) -> None:
        kinds, own = self._package.callbacks, self.model.configure_callbacks() or []
        idle = (kinds.Checkpoint, kinds.EarlyStopping, kinds.ProgressBar, kinds.ModelSummary)
        own = own if isinstance(own, list | tuple) else [own]
        self.model.configure_callbacks = lambda: [c for c in own if not isinstance(c, idle)]


class LightningInference(Inference):
    """The batch hooks, then `predict_step` where the module has its own, and else `forward`."""

    model: Any

    def __init__(self, model: Any, context: Context) -> None:
        trainer = quiet_trainer(model, "cpu", None)
        trainer.strategy.connect(model)
        model.trainer, trainer.predicting = trainer, True
        model.setup("predict")
        model.configure_model()
        super().__init__(model, context)
        self.takes_host_batch = _defines(model, *HOST_HOOKS)
        self._predict = model.predict_step if _defines(model, "predict_step") else None

    @classmethod
    def takes(cls, model: Any) -> bool:
        hooks = ("predict_step", "on_after_batch_transfer", "configure_model", *HOST_HOOKS)
        return _defines(model, *hooks)

    def _output(self, batch: Any) -> Any:
        model, batch = self.model, list(batch) if type(batch) is tuple else batch
        batch = model.on_before_batch_transfer(mapped(batch, lambda leaf: leaf), 0)
        batch = model.transfer_batch_to_device(batch, model.device, 0)
        batch = model.on_after_batch_transfer(batch, 0)
        if self._predict is None:
            return super()._output(batch)
        takes_index = type(model).predict_step.__code__.co_argcount != 2
        return self._predict(batch, *[0] * takes_index)

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        super()._compile(compiler)
        self._predict = self._predict and compiler(self.model.predict_step)

    def _called(self, batch: Any) -> dict[str, Any]:
        own = record.of_whole("predict_step", batch) if self._predict else super()._called(batch)
        return own | {"runner": "lightning"}


def quiet_trainer(model: Any, device: str, precision_plugin: Any, **arguments: Any) -> Any:
    """One that writes nothing, on the device that the probe has opened, whatever its kind."""
    package = _lightning_package(model)
    for name in (package.__name__, f"{package.__name__}.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
    members = {"setup_device": lambda *_: None}
    accelerator = type("Opened", (package.accelerators.CPUAccelerator,), members)()
    plugins = import_module(f"{package.__name__}.plugins.environments")
    return package.Trainer(
        strategy=package.strategies.SingleDeviceStrategy(device, accelerator),
        plugins=[plugins.LightningEnvironment(), *filter(None, [precision_plugin])],
        devices=1,
        max_epochs=_PLANNED_EPOCHS,
        # It takes whatever a step sends to `logger.experiment`.
        logger=package.loggers.logger.DummyLogger(),
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        limit_val_batches=0,
        **arguments,
    )
