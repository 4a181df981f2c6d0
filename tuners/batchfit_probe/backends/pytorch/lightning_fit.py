"""A real `Trainer.fit`, stopped before its first batch and then advanced one batch at a time.

It stays on the caller's thread, where the flop counter, the streams and the allocator's arena
are. That takes a few of Lightning's private names, which only this module uses.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.utils.data import DataLoader

from batchfit_probe.data.structures import mapped

# Schedulers ask the trainer how long the run is.
_BATCHES_IN_AN_EPOCH = 1000


class _Started(BaseException):
    """Leaves `fit` with all of its set-up in place."""


class _Loader:
    """Gives whichever batch is loaded."""

    batch: Any = None

    def __len__(self) -> int:
        return _BATCHES_IN_AN_EPOCH

    def __iter__(self) -> Iterator[Any]:
        while True:
            yield _copied(self.batch)


def _copied(batch: Any) -> Any:
    """Hooks assign to a batch's entries, and a DataLoader gives lists for tuples."""
    batch = list(batch) if type(batch) is tuple else batch
    return mapped(batch, lambda leaf: leaf, (torch.nn.utils.rnn.PackedSequence,))


class PausedFit:
    """Takes any Trainer that has not run yet. It never ends an epoch or tears down."""

    def __init__(self, trainer: Any, module: Any, datamodule: Any = None) -> None:
        """`datamodule` has been set up, and is there for its hooks and attributes."""
        self.trainer, self._module = trainer, module
        self._loop, self._loader = trainer.fit_loop.epoch_loop, _Loader()
        self._loss: Any = None
        self._holds_update = self._is_accumulating = False
        if datamodule is not None:
            self._attach(datamodule)
        self._start()
        self._loop._should_accumulate = lambda: self._holds_update
        clear, schedule = module.optimizer_zero_grad, self._loop.update_lr_schedulers
        end = module.on_train_batch_end

        def keep_loss(outputs: Any, *rest: Any) -> None:
            self._loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
            end(outputs, *rest)

        module.on_train_batch_end = keep_loss
        module.optimizer_zero_grad = lambda *given: self._is_accumulating or clear(*given)
        # A schedule of a fixed length raises at its end, which a timing may pass.
        self._loop.update_lr_schedulers = lambda *given, **named: _unless_over(
            schedule, *given, **named
        )

    def advance(self, batch: Any, holds_update: bool) -> Any:
        """Runs one batch through every hook; returns its loss, if the module gave one."""
        if self._fetcher.done:
            self._begin_epoch()
        self._loader.batch, self._holds_update, self._loss = batch, holds_update, None
        try:
            self._loop.advance(self._fetcher)
        except StopIteration:  # the module ended the epoch
            self._begin_epoch()
        finally:
            self._loader.batch = None
        self._is_accumulating = holds_update
        return self._loss

    def update(self) -> None:
        """The optimizer's step that `advance` held back."""
        self._holds_update = self._is_accumulating = False
        self._loop.automatic_optimization._optimizer_step(self._loop.batch_idx, lambda: self._loss)

    def loss_of(self, batch: Any) -> Any:
        """What `training_step` returns after the batch hooks, with nothing logged or updated."""
        module, strategy = self._module, self.trainer.strategy
        batch = strategy.precision_plugin.convert_input(_copied(batch))
        batch = strategy.batch_to_device(module._on_before_batch_transfer(batch))
        with mock.patch.object(module, "log", lambda *_, **__: None):
            output = strategy.training_step(
                *self._loop._build_kwargs(OrderedDict(), batch, 0).values()
            )
        return output.get("loss") if isinstance(output, Mapping) else output

    def rewind(self) -> None:
        """Back to step 0."""
        self._begin_epoch()
        self._loop.automatic_optimization.optim_progress.reset()
        self._loop.manual_optimization.optim_step_progress.reset()
        self._loss, self._is_accumulating = None, False

    def validate(self, batches: list[Any]) -> None:
        """One batch for each validation loader. So few would make nonsense of an epoch's metrics,
        so the hooks for its end are left out."""
        trainer, loop = self.trainer, self._loop.val_loop
        datasets: list[Any] = [[batch] for batch in batches]
        loaders = [DataLoader(dataset, None, collate_fn=_copied) for dataset in datasets]
        loop._data_source.instance = loaders if len(loaders) > 1 else loaders[0]
        loop._combined_loader, trainer.limit_val_batches = None, 1.0
        loop._on_evaluation_epoch_end = loop._on_evaluation_end = lambda: None
        trainer.validating, trainer._logger_connector._first_loop_iter = True, None
        loop.run()
        loop._results.reset()
        trainer.training, trainer.limit_val_batches = True, 0

    def follow_module(self) -> None:
        """Batches go to the device that the module is on now."""
        self.trainer.strategy._root_device = self._module.device

    def _begin_epoch(self) -> None:
        self._loop.batch_progress.reset_on_run()
        iter(self._fetcher)

    def _attach(self, datamodule: Any) -> None:
        connector, source = self.trainer._data_connector, self.trainer.fit_loop._data_source
        attach = connector.attach_datamodule

        def attach_for_hooks(module: Any, **_: Any) -> None:
            attach(module, datamodule)
            source.instance = self._loader

        connector.attach_datamodule = attach_for_hooks
        datamodule.prepare_data = datamodule.setup = lambda *_, **__: None

    def _start(self) -> None:
        trainer, fit = self.trainer, self.trainer._fit_impl

        def pause(fetcher: Any) -> None:
            self._fetcher = fetcher
            self._loop.reset()
            self._loop.on_run_start(fetcher)
            raise _Started

        def fit_until_paused(*given: Any) -> None:
            with contextlib.suppress(_Started):
                fit(*given)

        self._loop.run, trainer._fit_impl = pause, fit_until_paused
        trainer.fit(self._module, self._loader)
        # Its handler would keep the probe from ending on a signal.
        trainer._signal_connector.teardown()


def _unless_over(schedule: Any, *given: Any, **named: Any) -> None:
    with contextlib.suppress(ValueError, IndexError):
        schedule(*given, **named)
