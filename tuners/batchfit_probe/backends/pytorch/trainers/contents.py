"""What the probe gets of a trainer, and what the descriptor gets."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from batchfit_probe.backends.pytorch.trainers.own_code import OwnCode
from batchfit_probe.numerics.precision import PRECISIONS, Precision
from batchfit_probe.project.live import Packable
from batchfit_probe.protocol.trainer_messages import TrainerSettings


class Setup(NamedTuple):
    """The model, and how it is trained."""

    # `MODULE:CLASS` of the steps that run it, and of its whole run.
    steps: str
    whole_run: str
    model: Any
    # A transformers `Trainer`, or the arguments of a Lightning one.
    trainer: Any
    # The trainer's setting, whatever type the weights have.
    dtype: str
    own_code: OwnCode
    # Makes the optimizer for a model, where the user gave the trainer one.
    optimizer: Any = None
    # Its schedule, without the optimizer.
    scheduler: Any = None
    # For Lightning: the arguments that set the run's length and its validations, and what saves.
    course: Any = None
    checkpoints: Any = None
    # The GPUs whose outputs `DataParallel` gathers on the first; 0 without it.
    gathered_gpus: int = 0

    def precision(self, asked: Precision) -> Precision:
        """With the weights as they are, the trainer's autocast still applies."""
        own = PRECISIONS[self.dtype]
        is_own = asked.name == "as-is" and own.is_mixed
        return own._replace(name=asked.name, weights=None) if is_own else asked


class TrainerData(NamedTuple):
    """The data, as the trainer would read it."""

    training: Any
    validation: list[Any]
    # They come with the data, which a probe reads without a copy of the model.
    settings: TrainerSettings
    # For transformers: what `evaluate` calls each of `validation`.
    validation_names: tuple[str | None, ...] = ()
    datamodule: Any = None
    # Whether the loaders are from a LightningModule's own hooks.
    is_models_own: bool = False


class Reading(NamedTuple):
    """A trainer's settings, with the copies that stand for it."""

    setup: Packable
    loaders: Packable
    # None where the batches have no one size.
    batch_size: int | None
    # None where the model's own step decides when to update.
    accumulation: int | None
    world_size: int
    dtype: str
    device: torch.device
    is_compiled: bool
    # Whether a probe must set the data up before its batch size is known.
    needs_preparing: bool = False
