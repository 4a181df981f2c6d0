"""A LightningModule trains through its own `training_step` and optimizers."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import torch

from batchfit_probe.backends.pytorch.precision import Precision
from batchfit_probe.backends.pytorch.steps import Training
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job

# Schedulers ask the trainer how long the run is.
_PLANNED_STEPS, _PLANNED_EPOCHS = 100_000, 100


def lightning_package(model: torch.nn.Module) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`, whichever the model is built on; else None."""
    for base in type(model).__mro__:
        if base.__name__ == "LightningModule":
            return import_module(base.__module__.removesuffix(".core.module"))
    return None


def attach_trainer(model: Any) -> None:
    """Gives the module the Trainer that its hooks expect, and lets it finish building itself."""
    # The real estimate would load the module's data.
    members = {"estimated_stepping_batches": _PLANNED_STEPS}
    trainer = type("Trainer", (lightning_package(model).Trainer,), members)(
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


class LightningTraining(Training):
    clears_late = True

    def __init__(self, model: Any, job: Job, project: Project) -> None:
        self._module = model
        self._steps_done = 0
        self._takes_index = len(inspect.signature(model.training_step).parameters) > 1
        self.repeatable = model.automatic_optimization
        super().__init__(model, job, project)
        self._own_step = model.training_step

    def compile(self, has_fixed_shapes: bool) -> None:
        super().compile(has_fixed_shapes)
        dynamic = False if has_fixed_shapes else None
        self._own_step = torch.compile(self._module.training_step, dynamic=dynamic)

    @property
    def has_state(self) -> bool:  # type: ignore[override]
        # Manual optimization may leave an optimizer idle for good.
        return super().has_state or (not self.repeatable and self._steps_done > 20)

    def compute(self, batch: Any, precision: Precision) -> None:
        if self.repeatable:
            return super().compute(batch, precision)
        strategy = self._module.trainer.strategy
        scaler = precision.scaler if precision.scaler.is_enabled() else None
        if getattr(strategy.precision_plugin, "scaler", None) is not scaler:
            plugins = lightning_package(self._module).plugins
            strategy.precision_plugin = (
                plugins.MixedPrecision("16-mixed", precision.device_type, scaler)
                if scaler
                else plugins.Precision()
            )
        with precision.autocast():
            loss = self._training_step(batch)
        self.result = None if loss is None else loss.detach()
        return None

    def update(self, precision: Precision) -> None:
        if self.repeatable:
            super().update(precision)

    def _loss(self, batch: Any) -> Any:
        return self._training_step(batch) if self._job["loss"] == "auto" else super()._loss(batch)

    def _training_step(self, batch: Any) -> Any:
        # A changing number would compile the step again and again.
        index = [0 if self.is_compiled else self._steps_done] if self._takes_index else []
        self._steps_done += 1
        result = self._own_step(batch, *index)
        return result.get("loss") if isinstance(result, Mapping) else result

    def _make_optimizers(self, job: Job, project: Project) -> list[torch.optim.Optimizer]:
        trainer = self._module.trainer
        if ":" in job["optimizer"]:
            trainer.optimizers = super()._make_optimizers(job, project)
        else:
            trainer.strategy.setup_optimizers(trainer)
        return list(trainer.optimizers)
