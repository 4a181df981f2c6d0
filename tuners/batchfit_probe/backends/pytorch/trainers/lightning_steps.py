"""A LightningModule under the user's own Trainer settings, callbacks and data module."""

from __future__ import annotations

from typing import Any

from batchfit_probe.backends.pytorch.lightning import LightningTraining
from batchfit_probe.backends.pytorch.lightning_fit import Fit
from batchfit_probe.backends.pytorch.samplers import batch_size_of
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps


class LightningSteps(TrainerSteps, LightningTraining):
    """The data module's batch hooks run too; its batches come from the probe."""

    def validate(self, batches: list[Any]) -> int:
        self._fit.validate(batches)
        return 0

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
        trainer = self._new_trainer(**settings | own)
        return Fit(trainer, self.model, data.datamodule, len(data.validation))
