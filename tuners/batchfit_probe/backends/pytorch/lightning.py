"""A LightningModule trains through its own `training_step` and optimizers."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch

from batchfit_probe.backends.pytorch.precision import autocast
from batchfit_probe.backends.pytorch.steps import Training
from batchfit_probe.backends.steps import Context

# Schedulers ask the trainer how long the run is.
_PLANNED_STEPS, _PLANNED_EPOCHS = 100_000, 100


def _lightning_package(model: torch.nn.Module) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`, whichever the model is built on; else None."""
    for base in type(model).__mro__:
        if base.__name__ == "LightningModule":
            return import_module(base.__module__.removesuffix(".core.module"))
    return None


class LightningTraining(Training):
    """Calls the module's hooks as a Trainer would."""

    model: Any
    clears_late = True
    _steps_done = 0

    def __init__(self, model: Any, context: Context) -> None:
        _attach_trainer(model)
        super().__init__(model, context)
        self._own_step = model.training_step
        self._takes_index = len(inspect.signature(model.training_step).parameters) > 1
        self.repeatable = model.automatic_optimization

    @classmethod
    def takes(cls, model: Any) -> bool:
        return _lightning_package(model) is not None

    def compute(self, batch: Any) -> None:
        if self.repeatable:
            return super().compute(batch)
        strategy = self.model.trainer.strategy
        scaler = self._scaler if self.precision.scales_loss else None
        if getattr(strategy.precision_plugin, "scaler", None) is not scaler:
            plugins = _lightning_package(self.model).plugins
            strategy.precision_plugin = (
                plugins.MixedPrecision("16-mixed", self.device.torch_type, scaler)
                if scaler
                else plugins.Precision()
            )
        with autocast(self.precision, self.device.torch_type):
            loss = self._training_step(batch)
        self.result = None if loss is None else loss.detach()
        return None

    def update(self) -> None:
        if self.repeatable:
            super().update()

    def release(self) -> None:
        super().release()
        self._steps_done = 0

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        super()._compile(compiler)
        self._own_step = compiler(self.model.training_step)

    def _has_state(self) -> bool:
        # Manual optimization may leave an optimizer idle for good.
        return super()._has_state() or (not self.repeatable and self._steps_done > 20)

    def _loss(self, batch: Any) -> Any:
        return self._training_step(batch) if self._job["loss"] == "auto" else super()._loss(batch)

    def _training_step(self, batch: Any) -> Any:
        # A changing number would compile the step again and again.
        index = [0 if self._job["compile"] else self._steps_done] if self._takes_index else []
        self._steps_done += 1
        result = self._own_step(batch, *index)
        return result.get("loss") if isinstance(result, Mapping) else result

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        trainer = self.model.trainer
        if ":" in self._job["optimizer"]:
            trainer.optimizers = super()._make_optimizers()
        else:
            trainer.strategy.setup_optimizers(trainer)
        return list(trainer.optimizers)


def _attach_trainer(model: Any) -> None:
    """Gives the module the Trainer that its hooks expect, and lets it finish building itself."""
    # The real estimate would load the module's data.
    members = {"estimated_stepping_batches": _PLANNED_STEPS}
    trainer = type("Trainer", (_lightning_package(model).Trainer,), members)(
        accelerator="cpu",
        devices=1,
        max_steps=_PLANNED_STEPS,
        max_epochs=_PLANNED_EPOCHS,
        barebones=True,
    )
    trainer.strategy.connect(model)
    model.trainer = trainer
    # Logging needs a running fit loop.
    model.log = model.log_dict = lambda *args, **kwargs: None
    model.setup("fit")
    model.configure_model()
