"""Hooks PyTorch's models, its loaders and `torch.save`."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import sys
import threading
import traceback
from collections.abc import Collection
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import dataloader

from batchfit_probe.backends.pytorch.starting_point import WithoutDropout
from batchfit_probe.backends.pytorch.watching.copies import weight_copies
from batchfit_probe.backends.pytorch.watching.datasets import STREAM, DatasetWatch
from batchfit_probe.backends.pytorch.watching.largest import LargestSamples
from batchfit_probe.backends.pytorch.watching.loaders import LoaderHooks, shapes_in
from batchfit_probe.backends.pytorch.watching.schedulers import SchedulerHooks
from batchfit_probe.backends.pytorch.watching.short_batch import short_batch
from batchfit_probe.backends.pytorch.watching.sketches import TorchSketch
from batchfit_probe.backends.pytorch.watching.training import (
    TrainingWatcher,
    is_compiling,
    uncompiled,
)
from batchfit_probe.backends.pytorch.watching.unused import UnusedParts
from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.averaging import Copies
from batchfit_probe.loops.events import Epoch, Forward, Saved
from batchfit_probe.loops.switching import Switch
from batchfit_probe.loops.watcher import Listener, RunListener, place
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import Failure, ModelInfo, refusal

_AS_IT_IS = contextlib.nullcontext()
_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
_LIGHTNING_LOOPS = (
    *("loops.fit_loop", "loops.training_epoch_loop", "loops.evaluation_loop"),
    *("loops.prediction_loop", "loops.fetchers", "loops.progress", "loops.utilities"),
    *("callbacks.model_checkpoint", "callbacks.finetuning"),
)


class TorchWatcher(TrainingWatcher):
    """Records only outermost calls, and nothing in a loader's workers."""

    loop_modules = (
        *("accelerate.accelerator", "transformers.trainer", "transformers.trainer_callback"),
        *("ignite.engine.engine", "ignite.engine.events"),
        *(f"{package}.{module}" for package in _LIGHTNING for module in _LIGHTNING_LOOPS),
    )

    def __init__(self, device: Device, listener: Listener) -> None:
        super().__init__(device, listener)
        self._loaders = LoaderHooks(self.clock, lambda event: self.listener.record(event))
        self._given_workers: int | None = None
        # The type that a switch has the models compute in.
        self._autocast: torch.dtype | None = None

    def install(self) -> None:
        os.register_at_fork(after_in_child=lambda: setattr(self, "is_inside", True))
        self._sketch = TorchSketch(self.sketch) if self.sketch else None
        if self.outline:
            self._loaders.datasets = DatasetWatch()
            wrap(dataloader.DataLoader, "__init__", self._new_loader)
        self._wrap_modules()
        self.watch_training()
        for owner, name, around in (
            (dataloader.DataLoader, "__iter__", self._iterate),
            (dataloader._BaseDataLoaderIter, "__next__", self._loaders.fetch),
            (torch, "save", self._save),
            (torch.autocast, "__enter__", self._enter_autocast),
            (torch.cuda.CUDAGraph, "capture_begin", self._capture),
            (torch.cuda, "make_graphed_callables", self._unwatched),
        ):
            wrap(owner, name, around)
        after_import("safetensors.torch", lambda module: wrap(module, "save_file", self._save))
        # One call of `generate` is one batch, though it runs the model for every token.
        after_import(
            "transformers.generation.utils",
            lambda module: wrap(module.GenerationMixin, "generate", self._generate),
        )

    def models(self) -> list[Any]:
        return list(self._models.modules.values())

    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        return self._models.describe(trains, input_shapes)

    def precision(self, modules: Collection[int]) -> str:
        return self._models.precision(modules)

    def other_device(self, modules: Collection[int]) -> str | None:
        return self._models.other_device(modules)

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)

    def see_whole_run(self, listener: RunListener) -> None:
        self.whole_run, self._unused = listener, UnusedParts()
        SchedulerHooks(listener.rates, uncompiled)
        largest = LargestSamples(self.clock, listener.scan_seconds, self.covers)

        def replace_batch(loader: Any, epoch: Epoch, batch: Any) -> Any:
            if size := listener.short_size(epoch):
                with self.clock.stopped():
                    return short_batch(loader, size, batch)
            # An optimizer's state must exist by then.
            is_ready = self._updates or not self.trains
            return largest.once_for(loader, epoch, batch) if is_ready else batch

        self._loaders.replace_batch = replace_batch

    def weight_copies(self) -> Copies:
        return weight_copies(self._models.weights())

    def skip_batches(self, epoch: Epoch, count: int) -> None:
        self._loaders.skip(epoch, count)

    def split_batches(self, size: int) -> None:
        self._loaders.part_size = self.part_size = size

    def trainable_parameters(self) -> int:
        return sum(weight.requires_grad for weight in self._models.weights())

    def has_frozen_weights(self) -> bool:
        return not all(weight.requires_grad for weight in self._models.weights())

    def can_switch(self, epoch: Epoch) -> bool:
        return self._loaders.prepare_substitute(epoch)

    def switch(self, switch: Switch) -> None:
        assert self._loaders.substitute is not None
        self._loaders.substitute.switch(switch)
        self._loaders.is_substituting, self._loaders.datasets = True, None
        kind = switch.dtype and PRECISIONS[switch.dtype].computes_in
        self._autocast = getattr(torch, kind) if kind else None

    def dataset_of(self, epoch: Epoch) -> tuple[int, str | None] | None:
        return self._loaders.datasets.found.get(epoch.loader) if self._loaders.datasets else None

    def forbid_workers_on_streams(self, workers: int | None) -> None:
        self._given_workers = workers

    def unused_parts(self) -> list[str]:
        return self._unused.found() if self._unused else []

    def holding_workers(self) -> Any:
        return self._loaders.holding_workers()

    def _wrap_modules(self) -> None:
        original = torch.nn.Module.__call__

        def call(module: torch.nn.Module, *args: Any, **keys: Any) -> Any:
            if is_compiling():
                return original(module, *args, **keys)
            if self._models.notes_autocast:
                self._models.note_autocast()
            if self.is_inside:
                return original(module, *args, **keys)
            return self._forward(original, module, args, keys)

        torch.nn.Module.__call__ = call  # type: ignore[method-assign]

    def _enter_autocast(self, original: Any, context: Any) -> Any:
        """accelerate enters it within the model's call, where no further module may be called."""
        entered = original(context)
        if not is_compiling() and self._models.notes_autocast and self.is_inside:
            self._models.note_autocast()
        return entered

    def _generate(self, original: Any, module: Any, *args: Any, **keys: Any) -> Any:
        if self.is_inside:
            return original(module, *args, **keys)
        self.device._count_live_tensors()
        with torch.no_grad():
            return self._forward(original, module, args, keys)

    def _forward(self, original: Any, module: Any, args: Any, keys: Any) -> Any:
        if not self._models.add(module):
            return original(module, *args, **keys)
        self._before_model()
        where, has_gradients = place(), torch.is_grad_enabled()
        shapes = shapes_in((*args, *keys.values()))
        is_usual = has_gradients and module.training
        if has_gradients:
            self._note_line("forward")
        if self._sketch:
            self._sketch.before_call(module)
        self.shapes.before_call((id(module), has_gradients, shapes))
        start = self.clock.now() if is_usual else self.clock.before(where)
        with WithoutDropout() if self._is_frozen else _AS_IT_IS:
            call = functools.partial(self._in_half, original) if self._autocast else original
            result = self._unwatched(call, module, *args, **keys)
        ended = self.clock.now() if self.trains else self.clock.after_step()
        if self._sketch and (has_gradients or not self.trains):
            self._sketch.after_call(result, ends_step=not self.trains)
        self._loaders.thread = threading.get_ident()
        self.listener.record(
            Forward(start, ended, id(module), where, shapes, has_gradients, module.training)
        )
        return result

    def _in_half(self, original: Any, /, *args: Any, **keys: Any) -> Any:
        """The program's loss lies outside, and gets full precision."""
        with torch.autocast(getattr(self.device, "torch_type", "cpu"), self._autocast):
            result = original(*args, **keys)
        return tree_map_only(
            torch.Tensor, lambda t: t.float() if t.dtype == self._autocast else t, result
        )

    def _new_loader(self, original: Any, loader: Any, *args: Any, **keys: Any) -> None:
        original(loader, *args, **keys)
        assert self.outline is not None
        self.outline.note_loader(id(loader), id(loader.dataset))

    def _iterate(self, original: Any, loader: Any) -> Any:
        if self.is_inside:
            return original(loader)
        is_stream = isinstance(loader.dataset, torch.utils.data.IterableDataset)
        if is_stream and loader.num_workers == self._given_workers:
            self.listener.fail(
                Failure("unsupported", f"another loader gets them too, and {STREAM}")
            )
        if self._new_optimizers:
            self.reseed()
        return self._loaders.iterate(original, loader)

    def _save(self, original: Any, *args: Any, **keys: Any) -> Any:
        if self.is_inside:
            return original(*args, **keys)
        start = self.clock.before(where := place())
        result = original(*args, **keys)
        self.listener.record(Saved(start, self.clock.now(), where))
        return result

    def _capture(self, original: Any, *args: Any, **keys: Any) -> Any:
        """The graphs that torch.compile captures are replayed within calls that we see."""
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        if not (self.is_inside or any("torch/_inductor/" in file for file in files)):
            cause = "the script captures a CUDA graph, whose replays show no steps"
            self.listener.fail(refusal("no_steps", f"{cause}; switch that off while you tune"))
        return original(*args, **keys)
