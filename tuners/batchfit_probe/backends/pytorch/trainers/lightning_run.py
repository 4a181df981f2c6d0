"""The whole `fit()` of a Lightning `Trainer`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.backends.pytorch.lightning_fit import (
    lightning_package,
    precision_plugin,
    quiet_trainer,
)
from batchfit_probe.backends.pytorch.samplers import batch_size_of, resized
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.backends.pytorch.trainers.settings import CHECKPOINT_INTERVAL, named_in
from batchfit_probe.backends.pytorch.trainers.whole_run import TrainerRun


class LightningRun(TrainerRun):
    """The loaders come from the user's own hooks, which see the trial's size in their fields."""

    def compile(self) -> None:
        self._setup.model.training_step = torch.compile(self._setup.model.training_step)

    def run(self) -> None:
        model, data, plan = self._setup.model, self._loaders, self._plan
        owners = {"model": model, "datamodule": data.datamodule}
        SizeFields(owners, batch_size_of(data.training)).set(plan.batch_size)
        model.prepare_data = _done
        if data.datamodule is not None:
            data.datamodule.prepare_data = data.datamodule.setup = _done
        source = model if data.is_models_own else data.datamodule
        if source is None:
            given = {"train_dataloaders": resized(data.training, plan.batch_size)}
        else:
            given = {"datamodule": data.datamodule}
            source.train_dataloader = _at_size(source.train_dataloader, plan.batch_size)
            if data.validation:
                source.val_dataloader = _at_size(source.val_dataloader, plan.eval_batch_size)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about a Trainer that is ours
            self._new_trainer().fit(model, **given)

    def _new_trainer(self) -> Any:
        setup, plan = self._setup, self._plan
        savers = [self._in_folder(saver) for saver in setup.checkpoints]
        own = {
            "callbacks": [*setup.trainer["callbacks"], *savers],
            "enable_checkpointing": bool(savers),
            "default_root_dir": self._folder,
            "accumulate_grad_batches": plan.accumulation,
        }
        arguments = setup.trainer | setup.course | named_in("trainer", plan.counts) | own
        plugin = precision_plugin(setup.model, self._precision, self._device_type, None)
        self._keep_going()
        return quiet_trainer(setup.model, self._device_type, plugin, **arguments)

    def _in_folder(self, saver: Any) -> Any:
        """Without what it remembers of an earlier fit, whose files it would delete."""
        saver.dirpath, saver.best_k_models, saver._last_global_step_saved = self._folder, {}, 0
        saver.best_model_path = saver.last_model_path = saver._last_checkpoint_saved = ""
        if saver._every_n_train_steps and CHECKPOINT_INTERVAL in self._plan.counts:
            saver._every_n_train_steps = self._plan.counts[CHECKPOINT_INTERVAL]
        return saver

    def _keep_going(self) -> None:
        """Epochs of a few steps would look like a lack of progress."""
        model = self._setup.model
        kinds, own = lightning_package(model).callbacks, model.configure_callbacks() or []
        own = own if isinstance(own, list | tuple) else [own]
        kept = [c for c in own if not isinstance(c, kinds.EarlyStopping | kinds.ProgressBar)]
        model.configure_callbacks = lambda: kept

    def _owners(self) -> list[Any]:
        return [self._setup.model, *self._setup.trainer["callbacks"]]


def _at_size(hook: Callable[[], Any], size: int | None) -> Callable[[], Any]:
    def loaders() -> Any:
        if isinstance(found := hook(), dict):
            return {name: resized(loader, size) for name, loader in found.items()}
        is_several = isinstance(found, list | tuple)
        return [resized(loader, size) for loader in found] if is_several else resized(found, size)

    return loaders


def _done(*_: object, **__: object) -> None:
    """The job has done it already."""
