"""The loaders of a Lightning data module. Its hooks write files, so they run in a probe."""

from __future__ import annotations

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader

from batchfit_probe.backends.pytorch.live import load, save
from batchfit_probe.backends.pytorch.samplers import batch_size_of
from batchfit_probe.backends.pytorch.trainers.contents import TrainerData
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.protocol.trainer_messages import TrainerSettings

# What data modules ask of their trainer.
_SETTINGS = (
    "accumulate_grad_batches current_epoch default_root_dir fast_dev_run global_rank global_step "
    "is_global_zero local_rank max_epochs max_steps num_devices num_nodes precision world_size"
)


class LightningData(NamedTuple):
    """A data module, or a LightningModule with loaders of its own, before its `setup`."""

    source: Any
    trainer_class: type
    trainer_settings: dict[str, Any]
    validates: bool
    settings: TrainerSettings

    @classmethod
    def of(
        cls, source: Any, model: Any, trainer: Any, trainer_class: type, settings: TrainerSettings
    ) -> LightningData:
        if not hasattr(source, "train_dataloader"):
            kind = type(source).__name__
            raise _refuse(
                f"cannot read a {kind}; pass a LightningDataModule or a loader as dataset="
            )
        if not _overrides(source, "train_dataloader"):
            raise _refuse("has no data; pass a LightningDataModule or a loader as dataset=")
        asked = {name: getattr(trainer, name) for name in _SETTINGS.split()}
        return cls(source, trainer_class, asked, _overrides(model, "validation_step"), settings)

    def prepare(self, file: str) -> int | None:
        """Once a job: sets the data up, and saves the loaders. Returns their batch size."""
        self._call("prepare_data")
        _try_to_save(self, file)
        # What `setup` opens, such as an HDF5 file, cannot be saved; each probe then runs it anew.
        _try_to_save(loaders := self._set_up(), file)
        return batch_size_of(loaders.training)

    def loaders(self, file: str) -> TrainerData:
        """From the furthest state that `prepare` could save."""
        if not Path(file).exists():
            self._call("prepare_data")
            return self._set_up()
        saved: TrainerData | LightningData = load(file)
        return saved if isinstance(saved, TrainerData) else saved._set_up()

    def _call(self, hook: str, *arguments: str) -> Any:
        self.source.trainer = _CallersTrainer(self.trainer_class, self.trainer_settings)
        result = getattr(self.source, hook)(*arguments)
        self.source.trainer = None
        return result

    def _set_up(self) -> TrainerData:
        source = self.source
        self._call("setup", "fit")
        training = self._call("train_dataloader")
        validates = self.validates and _overrides(source, "val_dataloader")
        found = self._call("val_dataloader") if validates else None
        if not isinstance(training, DataLoader):
            kind = type(training).__name__
            raise _refuse(f"needs one DataLoader from train_dataloader(), not a {kind}")
        found = [*found.values()] if isinstance(found, dict) else found or []
        validation = list(found) if isinstance(found, list | tuple) else [found]
        if isinstance(source, torch.nn.Module):
            return TrainerData(training, validation, self.settings, is_models_own=True)
        return TrainerData(training, validation, self.settings, datamodule=source)


class _CallersTrainer:
    """The settings of the caller's trainer, which is not copied. A new one answers for the rest."""

    def __init__(self, kind: type, settings: dict[str, Any]) -> None:
        self._kind = kind
        vars(self).update(settings)

    @functools.cached_property
    def _new(self) -> Any:
        return self._kind(accelerator="cpu", logger=False, enable_checkpointing=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_kind", "_new"):
            raise AttributeError(name)
        return getattr(self._new, name)


def _try_to_save(value: Any, file: str) -> None:
    with contextlib.suppress(Exception):
        save(value, unfinished := Path(f"{file}.part"))
        unfinished.replace(file)


def _overrides(value: Any, hook: str) -> bool:
    owner = getattr(getattr(value, hook), "__qualname__", "").partition(".")[0]
    return owner not in ("DataHooks", "LightningModule")


def _refuse(message: str) -> Exception:
    return refusal("bad_model", message)
