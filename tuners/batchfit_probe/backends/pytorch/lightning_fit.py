"""What a real `Trainer.fit` is given so that it trains on a trial's batches."""

from __future__ import annotations

import contextlib
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any
from unittest import mock

import torch

from batchfit_probe.backends.pytorch.paused.steps import past_its_end
from batchfit_probe.data.structures import mapped
from batchfit_probe.numerics.precision import Precision

# Schedulers ask the trainer how long the run is.
_PLANNED_EPOCHS, _BATCHES_IN_AN_EPOCH = 100, 1000
HOST_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device")
# These save, evaluate or read a validation's metrics, and a trial's epochs are not the user's.
_SKIPPED_HOOKS = ("on_train_epoch_end", "on_exception")


def lightning_package(model: torch.nn.Module) -> Any:
    """`lightning.pytorch` or `pytorch_lightning`, whichever the model is built on; else None."""
    for base in type(model).__mro__:
        if base.__name__ == "LightningModule":
            return import_module(base.__module__.removesuffix(".core.module"))
    return None


def precision_plugin(model: Any, precision: Precision, device_type: str, scaler: Any) -> Any:
    """Without a gradient `scaler`, it makes its own where one is needed."""
    plugins = lightning_package(model).plugins
    half = "bf16" if precision.computes_in == "bfloat16" else "16"
    if precision.is_mixed:
        return plugins.MixedPrecision(f"{half}-mixed", device_type, scaler)
    if precision.is_half:
        return plugins.HalfPrecision(f"{half}-true")
    return plugins.DoublePrecision() if precision.weights == "float64" else plugins.Precision()


def quiet_trainer(model: Any, device: Any, plugin: Any, **arguments: Any) -> Any:
    """On the device that the probe has opened, whatever its kind. Unless the `arguments` say so,
    it only trains, and writes nothing."""
    package = lightning_package(model)
    for name in (package.__name__, f"{package.__name__}.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.WARNING)
    accelerator = type("Opened", (package.accelerators.CPUAccelerator,), {"setup_device": _skip})
    # The model stays on the device for the next trial.
    strategy = type("Staying", (package.strategies.SingleDeviceStrategy,), {"teardown": _skip})
    plugins = import_module(f"{package.__name__}.plugins.environments")
    usual = {
        "max_epochs": _PLANNED_EPOCHS,
        # So that no callback ends the run.
        "min_epochs": _PLANNED_EPOCHS,
        "enable_checkpointing": False,
        "num_sanity_val_steps": 0,
        "limit_val_batches": 0,
    }
    return package.Trainer(
        strategy=strategy(device, accelerator()),
        plugins=[plugins.LightningEnvironment(), *filter(None, [plugin])],
        devices=1,
        # It takes whatever a step sends to `logger.experiment`.
        logger=package.loggers.logger.DummyLogger(),
        enable_progress_bar=False,
        enable_model_summary=False,
        **usual | arguments,
    )


class _Validated(BaseException):
    """Leaves a validation before the hooks for its end."""


class _Loader:
    """It has a length, so Lightning reads no batch ahead."""

    def __init__(self, length: int, next_batch: Callable[[], Any]) -> None:
        self._length, self._next_batch = length, next_batch

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Any]:
        for _ in range(self._length):
            yield _copied(self._next_batch())


class Fit:
    """One `fit` of a Trainer that has not run yet. The other methods are for its pauses."""

    def __init__(self, trainer: Any, module: Any, datamodule: Any, validation_loaders: int) -> None:
        """`datamodule` has been set up, and is there for its hooks and attributes."""
        self.trainer, self._module, self._datamodule = trainer, module, datamodule
        self._package = lightning_package(module)
        self._validation_loaders = validation_loaders
        self._to_validate: Iterator[Any] = iter(())
        # Whether the module has asked how many updates the run has.
        self.was_asked_length = False

    @property
    def has_schedule_in_steps(self) -> bool:
        schedules = self.trainer.lr_scheduler_configs
        return any(schedule.interval == "step" for schedule in schedules)

    def run(
        self,
        next_batch: Callable[[], Any],
        keep_loss: Callable[[Any], None],
        epoch_batches: int | None,
    ) -> None:
        hooks = {
            "on_train_start": lambda *_: self._adapt(),
            "on_train_epoch_start": lambda *_: self._keep_going(),
            "on_train_batch_end": lambda _, __, ___, outputs, *rest: keep_loss(_loss_in(outputs)),
        }
        self.trainer.callbacks.insert(0, type("Trial", (self._package.Callback,), hooks)())
        count = self.trainer.accumulate_grad_batches
        training = _Loader(-(-(epoch_batches or _BATCHES_IN_AN_EPOCH) // count) * count, next_batch)
        # The last is asked for a second batch, which ends the validation.
        lengths = [1] * (self._validation_loaders - 1) + [2]
        validation = [_Loader(length, self._next_to_validate) for length in lengths]
        self._attach_datamodule()
        self._note_questions()
        self.trainer.fit(self._module, training, validation if lengths[1:] else validation[0])

    def loss_of(self, batch: Any) -> Any:
        """What `training_step` returns after the batch hooks, with nothing logged or updated."""
        module, strategy = self._module, self.trainer.strategy
        batch = strategy.precision_plugin.convert_input(_copied(batch))
        batch = strategy.batch_to_device(module.on_before_batch_transfer(batch, 0))
        takes_index = len(inspect.signature(module.training_step).parameters) > 1
        with mock.patch.object(module, "log", _skip):
            return _loss_in(strategy.training_step(batch, *([0] if takes_index else [])))

    def validate(self, batches: Sequence[Any]) -> None:
        """The fit's own validation loop, on one batch from each loader. So few would make nonsense
        of an epoch's metrics, so it is left before its end."""
        trainer, self._to_validate = self.trainer, iter(batches)
        modes = [(part, part.training) for part in self._module.modules()]
        trainer.validating, trainer.limit_val_batches = True, 1.0
        try:
            with contextlib.suppress(_Validated):
                trainer.fit_loop.epoch_loop.val_loop.run()
        finally:
            trainer.training, trainer.limit_val_batches = True, 0
            self._to_validate = iter(())
            for part, mode in modes:
                part.training = mode
                if any(base.__module__ == "torchmetrics.metric" for base in type(part).__mro__):
                    part.reset()

    def data_defines(self, hook: str) -> bool:
        """Whether the user's data module has this hook of its own."""
        data, plain = self._datamodule, self._package.LightningDataModule
        return data is not None and getattr(type(data), hook) is not getattr(plain, hook)

    def _attach_datamodule(self) -> None:
        """`fit` takes either loaders or a data module, so the module runs its batch hooks."""
        if (data := self._datamodule) is None:
            return
        self.trainer.datamodule, data.trainer = data, self.trainer
        data.prepare_data = data.setup = _skip
        for hook in filter(self.data_defines, (*HOST_HOOKS, "on_after_batch_transfer")):
            setattr(self._module, hook, getattr(data, hook))

    def _note_questions(self) -> None:
        kind = type(self.trainer)

        def updates(trainer: Any) -> Any:
            self.was_asked_length = True
            return kind.estimated_stepping_batches.__get__(trainer)

        noting = {"estimated_stepping_batches": property(updates)}
        self.trainer.__class__ = type(kind.__name__, (kind,), noting)

    def _next_to_validate(self) -> Any:
        for batch in self._to_validate:
            return batch
        raise _Validated

    def _adapt(self) -> None:
        """Once the module's own callbacks and schedulers exist."""
        module, trainer = self._module, self.trainer
        for owner in (module, self._datamodule, *trainer.callbacks):
            for hook in _SKIPPED_HOOKS:
                if hasattr(owner, hook):
                    setattr(owner, hook, _skip)
        module.lr_scheduler_step = past_its_end(type(module).lr_scheduler_step.__get__(module))
        for schedule in trainer.lr_scheduler_configs:
            schedule.strict = False  # it may monitor a validation

    def _keep_going(self) -> None:
        loop = self.trainer.fit_loop
        loop.min_epochs = loop.max_epochs = max(loop.max_epochs, self.trainer.current_epoch + 2)


def _copied(batch: Any) -> Any:
    """Hooks assign to a batch's entries, and a DataLoader gives lists for tuples."""
    batch = list(batch) if type(batch) is tuple else batch
    return mapped(batch, lambda leaf: leaf, (torch.nn.utils.rnn.PackedSequence,))


def _loss_in(outputs: Any) -> Any:
    return outputs.get("loss") if isinstance(outputs, Mapping) else outputs


def _skip(*_: object, **__: object) -> None:
    pass
