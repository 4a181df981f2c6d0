"""A LightningModule under the user's own Trainer settings, callbacks and data module."""

from __future__ import annotations

from typing import Any

from batchfit_probe.backends.pytorch.lightning import LightningTraining
from batchfit_probe.backends.pytorch.lightning_fit import Fit
from batchfit_probe.backends.pytorch.samplers import batch_size_of
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.trainers.settings import named_in
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps


class LightningSteps(TrainerSteps, LightningTraining):
    """The data module's batch hooks run too; its batches come from the probe."""

    def validate(self, batches: list[Any]) -> int:
        self._fit.validate(batches)
        return 0

    def has_fixed_schedule(self) -> bool:
        return self._fit.has_schedule_in_steps and not self._fit.was_asked_length

    def close(self) -> None:
        """The data module outlives the model, and must neither hold it nor keep a trial's size."""
        super().close()
        if own := batch_size_of(self._loaders.training):
            self.size_fields.set(own)
        if self._loaders.datamodule is not None:
            self._loaders.datamodule.trainer = None

    def _find_size_fields(self) -> SizeFields:
        owners = {"model": self.model, "datamodule": self._loaders.datamodule}
        return SizeFields(owners, batch_size_of(self._loaders.training))

    def _new_fit(self) -> Fit:
        settings, data = self._setup.trainer, self._loaders
        own = {"callbacks": list(settings["callbacks"]), "default_root_dir": self._folder}
        if self._length:
            own |= {name: self._course()[name] for name in ("max_epochs", "max_steps")}
        trainer = self._new_trainer(**settings | own)
        return Fit(trainer, self.model, data.datamodule, len(data.validation))

    def _epoch(self) -> int | None:
        batches, limit = super()._epoch(), self._course()["limit_train_batches"]
        if self._length and isinstance(limit, int):
            return min(limit, batches or limit)
        return batches and max(1, int(limit * batches))

    def _course(self) -> dict[str, Any]:
        counts = named_in("trainer", self._length.counts if self._length else {})
        return {**self._setup.course, **counts}
