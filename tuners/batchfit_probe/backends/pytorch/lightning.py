"""A LightningModule runs under a real Trainer, with its hooks, callbacks and optimizers."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch.lightning_fit import (
    HOST_HOOKS,
    Fit,
    lightning_package,
    precision_plugin,
    quiet_trainer,
)
from batchfit_probe.backends.pytorch.paused.steps import PausedTraining
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.steps import Inference
from batchfit_probe.backends.steps import Context
from batchfit_probe.data.structures import mapped
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import refusal

# Optimizers may alternate, and one may stay idle for good.
_MOST_WARM_UP_STEPS = 24


def _defines(model: Any, *hooks: str) -> bool:
    package = lightning_package(model)
    return package is not None and any(
        getattr(type(model), hook) is not getattr(package.LightningModule, hook) for hook in hooks
    )


class LightningTraining(PausedTraining):
    """Each `compute` is one batch of `Trainer.fit`. A subclass can bring its own `_new_fit`."""

    model: Any
    keeps_modes = takes_targets = True
    _how_to_train_all = "If they train only later or on other batches, start from that state."

    def __init__(self, model: Any, context: Context) -> None:
        self._package = lightning_package(model)
        self._fit_device: str = getattr(context.device, "torch_type", "cpu")
        super().__init__(model, context)
        self._own_step = model.training_step
        has_data_hooks = any(map(self._fit.data_defines, HOST_HOOKS))
        self.takes_host_batch = has_data_hooks or _defines(model, *HOST_HOOKS)
        # A second `setup` would replace the layers that it made.
        model.prepare_data = model.setup = lambda *_, **__: None

    @classmethod
    def takes(cls, model: Any) -> bool:
        return _defines(model, "training_step")

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        super().begin(precision, accumulating, shapes_vary)
        # How many steps it takes until every optimizer has stepped.
        self._cycle: int | None = None

    def before_evaluating(self, device_type: str) -> None:
        """A new fit, since the step may depend on `global_step`. Its first batch of two ends
        without an update."""
        self.accumulation, self._fit_device = 2 if self.repeatable else 1, device_type
        self._restart()

    def has_fixed_schedule(self) -> bool:
        """Without the user's Trainer, the run's length is unknown."""
        return self._fit.has_schedule_in_steps

    def loss_of(self, batch: Any) -> Any:
        return self._fit.loss_of(batch)

    def accepts(self, batch: Any) -> bool:
        """Only the Trainer can run the step, and that would update the weights."""
        return True

    def _use_loss_scale(self, scale: float) -> None:
        super()._use_loss_scale(scale)
        self._fit.trainer.strategy.precision_plugin = self._plugin()

    def _called(self, batch: Any) -> dict[str, Any]:
        if self._job["loss"] != "auto":
            return super()._called(batch) | {"runner": "lightning"}
        own = {"runner": "lightning", "loss": "the module's own"}
        return record.of_whole("training_step", batch) | own

    def _how_to_call(self, batch: Any) -> str:
        fix = "If it takes another form, return that from `dataset.batch` or `dataset.source`."
        return f"training_step got {record.shown(batch)}. {fix}"

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        super()._compile(compiler)
        if self._job["loss"] == "auto":
            self.model.training_step = compiler(self._own_step)

    def _has_state(self) -> bool:
        """Not before every optimizer has stepped with the state of all in place."""
        done = self._warm_up_steps
        if self._cycle is None and super()._has_state():
            self._cycle = done
        return done >= min(2 * (self._cycle or done + 1) - 1, _MOST_WARM_UP_STEPS)

    def _find_size_fields(self) -> SizeFields:
        return SizeFields({"model": self.model})

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        model = self.model
        self.repeatable = model.automatic_optimization
        if ":" in self._job["optimizer"] or not _defines(model, "configure_optimizers"):
            model.configure_optimizers = lambda: self._named_optimizers()
        if self._job["loss"] != "auto":
            if not self.repeatable:
                raise refusal("bad_loss", "manual optimization has its own losses; remove `loss`")
            model.training_step = lambda batch, batch_idx: self._loss(batch)
        self._drop_callbacks_that_do_not_train()
        return super()._make_optimizers()

    def _start(self) -> None:
        if self.accumulation > 1 and not self.repeatable:
            fix = "remove `limits.effective_batch_size`"
            raise refusal("bad_model", f"manual optimization accumulates by itself; {fix}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a loader and a Trainer that are ours
            self._fit = self._new_fit()
            super()._start()

    def _new_fit(self) -> Fit:
        return Fit(self._new_trainer(), self.model, None, 0)

    def _new_trainer(self, **arguments: Any) -> Any:
        arguments["accumulate_grad_batches"] = self.accumulation
        return quiet_trainer(self.model, self._fit_device, self._plugin(), **arguments)

    def _run_loop(self) -> None:
        self._fit.run(self._loop.next_batch, partial(setattr, self, "result"), self._epoch())

    def _epoch(self) -> int | None:
        """Its batches, as schedules are to see them."""
        return self._length.epoch_batches if self._length else None

    def _loop_optimizers(self) -> list[torch.optim.Optimizer]:
        return list(self._fit.trainer.optimizers)

    def _accumulate(self, count: int) -> None:
        self._fit.trainer.accumulate_grad_batches = count

    def _plugin(self) -> Any:
        scaler = self._scaler if self.precision.scales_loss else None
        return precision_plugin(self.model, self.precision, self.device.torch_type, scaler)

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

    def _find_size_fields(self) -> SizeFields:
        return SizeFields({"model": self.model})

    def _output(self, batch: Any) -> Any:
        model, batch = self.model, list(batch) if type(batch) is tuple else batch
        batch = model.on_before_batch_transfer(mapped(batch, lambda leaf: leaf), 0)
        batch = model.transfer_batch_to_device(batch, model.device, 0)
        batch = model.on_after_batch_transfer(batch, 0)
        if self._predict is None:
            return super()._output(batch)
        takes_index = type(model).predict_step.__code__.co_argcount != 2
        return self._predict(batch, *([0] if takes_index else []))

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        super()._compile(compiler)
        self._predict = self._predict and compiler(self.model.predict_step)

    def _called(self, batch: Any) -> dict[str, Any]:
        own = record.of_whole("predict_step", batch) if self._predict else super()._called(batch)
        return own | {"runner": "lightning"}
