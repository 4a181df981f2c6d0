"""A LightningModule under the user's own Trainer settings, callbacks and data module."""

from __future__ import annotations

from typing import Any

from batchfit_probe.backends.pytorch.lightning import HOST_HOOKS, LightningTraining, quiet_trainer
from batchfit_probe.backends.pytorch.trainers.parts import Loaders, Setup
from batchfit_probe.backends.pytorch.trainers.steps import TrainerSteps
from batchfit_probe.backends.steps import Context


class LightningSteps(TrainerSteps, LightningTraining):
    """The data module's batch hooks run too; its batches come from the probe."""

    def __init__(self, setup: Setup, loaders: Loaders, context: Context) -> None:
        super().__init__(setup, loaders, context)
        if (data := loaders.datamodule) is not None:
            plain = self._package.LightningDataModule
            hooks = (getattr(type(data), h) is not getattr(plain, h) for h in HOST_HOOKS)
            self.takes_host_batch |= any(hooks)

    def validate(self, batches: list[Any]) -> int:
        self._fit.validate(batches)
        return 0

    def _trainer(self) -> Any:
        arguments = self._setup.trainer | {"default_root_dir": self._folder}
        plugin = self._plugin(self._scaler)
        return quiet_trainer(self.model, self.device.torch_type, plugin, **arguments)

    def _datamodule(self) -> Any:
        return self._loaders.datamodule
