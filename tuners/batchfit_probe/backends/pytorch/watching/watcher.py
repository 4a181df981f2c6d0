"""Hooks PyTorch's forward and backward passes, its optimizers, its loaders and `torch.save`."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import sys
import threading
import traceback
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import dataloader

from batchfit_probe.backends.pytorch.precision import skips_itself
from batchfit_probe.backends.pytorch.starting_point import WithoutDropout, projected_gradient
from batchfit_probe.backends.pytorch.watching.copies import weight_copies
from batchfit_probe.backends.pytorch.watching.datasets import STREAM, DatasetWatch
from batchfit_probe.backends.pytorch.watching.largest import LargestSamples
from batchfit_probe.backends.pytorch.watching.loaders import LoaderHooks, shapes_in
from batchfit_probe.backends.pytorch.watching.models import CalledModels
from batchfit_probe.backends.pytorch.watching.schedulers import SchedulerHooks, rate_of
from batchfit_probe.backends.pytorch.watching.short_batch import short_batch
from batchfit_probe.backends.pytorch.watching.sketches import TorchSketch
from batchfit_probe.backends.pytorch.watching.unused import UnusedParts
from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.averaging import Copies
from batchfit_probe.loops.events import Backward, Epoch, Forward, OptimizerMade, Saved, Updated
from batchfit_probe.loops.switching import Switch
from batchfit_probe.loops.watcher import Listener, RunListener, Watcher, place
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import Failure, ModelInfo, refusal

_is_compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_compiling", lambda: False
)

_SAFE_LOSS_SCALE = 1024.0
_AS_IT_IS = contextlib.nullcontext()
_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
_LIGHTNING_LOOPS = (
    *("loops.fit_loop", "loops.training_epoch_loop", "loops.evaluation_loop"),
    *("loops.prediction_loop", "loops.fetchers", "loops.progress", "loops.utilities"),
    *("callbacks.model_checkpoint", "callbacks.finetuning"),
)


class TorchWatcher(Watcher):
    """Records only outermost calls, and nothing in a loader's workers."""

    loop_modules = (
        *("accelerate.accelerator", "transformers.trainer", "transformers.trainer_callback"),
        *("ignite.engine.engine", "ignite.engine.events"),
        *(f"{package}.{module}" for package in _LIGHTNING for module in _LIGHTNING_LOOPS),
    )

    def __init__(self, device: Device, listener: Listener) -> None:
        super().__init__(device, listener)
        self._loaders = LoaderHooks(self.clock, lambda event: self.listener.record(event))
        self._models = CalledModels(device)
        self._is_updating = self._has_updated = False
        self._updates = 0
        self._loss: torch.Tensor | None = None
        self._unscaled: torch.Tensor | None = None
        # Those whose learning rates a race has yet to read at their first update.
        self._new_optimizers: list[torch.optim.Optimizer] = []
        self._unused: UnusedParts | None = None
        self._sketch: TorchSketch | None = None
        # The rates that each optimizer was made with, by its id, until its first update.
        self._made_with: dict[int, list[float]] = {}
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

    def watch_training(self) -> None:
        """Only backward passes and updates, which is enough for a loop that we give its batches."""
        self._updated_eagerly = _uncompiled(self._updated_in_a_graph)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        wrap(torch.autograd, "backward", _uncompiled(self._backward))
        wrap(torch.optim.Optimizer, "__init__", self._new_optimizer)
        wrap(scaler, "update", self._rescale)
        if self.losses:
            wrap(scaler, "scale", self._scale)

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

    def has_finite_loss(self) -> bool:
        # A scaled loss may be infinite by design.
        return self._loss is None or not bool(self._loss.isnan().any())

    def see_whole_run(self, listener: RunListener) -> None:
        self.whole_run, self._unused = listener, UnusedParts()
        SchedulerHooks(listener.rates, _uncompiled)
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
            if _is_compiling():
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
        if not _is_compiling() and self._models.notes_autocast and self.is_inside:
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

    def _backward(self, original: Any, tensors: Any, *args: Any, **keys: Any) -> Any:
        if self.is_inside or self.trains is False:
            return original(tensors, *args, **keys)
        self._before_model()
        self.trains = True
        self._note_line("backward")
        result = self._unwatched(original, tensors, *args, **keys)
        if isinstance(tensors, torch.Tensor) and tensors.numel() == 1:
            self._loss = tensors.detach()
            if self.losses:
                loss, self._unscaled = self._unscaled, None
                self.losses.add(loss := (self._loss if loss is None else loss).float())
                if self.sketch:
                    self.sketch.add("loss", [loss])
                self.losses.backward_places.update([place()] if self._is_frozen else ())
        if self.losses and self._is_frozen and not self.losses.optimizer:
            if self._sketch:
                self._sketch.end_step(self._models.weights())
            # The program updates by hand, and then has nothing to add.
            for gradient in (w.grad for w in self._models.weights() if w.grad is not None):
                gradient.zero_()
        self.listener.record(Backward(self.clock.after_backward(), place(), self._is_updating))
        return result

    def _unwatched(self, original: Any, /, *args: Any, **keys: Any) -> Any:
        self.is_inside = True
        try:
            return original(*args, **keys)
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self.is_inside = False

    def _new_optimizer(self, original: Any, optimizer: Any, *args: Any, **keys: Any) -> None:
        original(optimizer, *args, **keys)
        if self.trains is False:
            return
        self.trains = True
        self._note_line("optimizer")
        self._made_with[id(optimizer)] = _rates(optimizer)
        if self._unused:
            self._unused.note_optimizer(optimizer)
        if self.losses:
            self._new_optimizers.append(optimizer)
            self.losses.note_optimizer(type(optimizer).__name__, _rates(optimizer))
        # PyTorch's own hooks miss a `step` that a subclass wraps, and cannot see an exception.
        if not getattr((kind := type(optimizer)).step, "_is_watched", False):
            wrap(kind, "step", self._update)
            kind.step._is_watched = True
        self.listener.record(OptimizerMade(self.clock.now()))

    def _update(self, original: Any, *args: Any, **keys: Any) -> Any:
        if self._unused and not _is_compiling():
            self._unused.note_step(args[0])
        if _is_compiling():
            result = original(*args, **keys)
            self._updated_eagerly(args[0])
            return result
        if self._is_updating or self.is_inside:
            return original(*args, **keys)
        self._note_line("update")
        if self._made_with and (made_with := self._made_with.pop(id(args[0]), None)):
            self.first_rates += _scheduled_rates(args[0]) or made_with
        self._note_rate(args[0])
        self._is_updating = True
        try:
            result = (self._only_look if self._is_frozen else original)(*args, **keys)
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self._is_updating = False
        # Asking waits for the device, and only the first updates are in doubt.
        is_in_doubt = self._updates < 2 or self._is_frozen
        if not (is_in_doubt and skips_itself(args[0])):
            self._updated()
        return result

    @property
    def _is_frozen(self) -> bool:
        return self.losses is not None and self.losses.is_frozen

    def _only_look(self, optimizer: Any, closure: Any = None, *_: Any, **__: Any) -> Any:
        """In the place of an optimizer's step."""
        assert self.losses is not None
        with torch.enable_grad():
            loss = closure() if callable(closure) else None
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if skips_itself(optimizer):
            return loss
        # A fused optimizer is left to unscale its gradients itself.
        scale = 1.0 if (own := getattr(optimizer, "grad_scale", None)) is None else float(own)
        if self._sketch:
            self._sketch.end_step(weights, scale)
        self.losses.gradient = self.losses.gradient + projected_gradient(weights) / scale
        self.losses.stepped.add(id(optimizer))
        return loss

    def _note_rate(self, optimizer: Any) -> None:
        if self.whole_run:
            self.whole_run.rates.note_update(optimizer, rate_of(optimizer))

    def _updated_in_a_graph(self, optimizer: Any) -> None:
        self._note_rate(optimizer)
        self._updated()

    def _updated(self) -> None:
        self._updates += 1
        self._has_updated, self._models.notes_autocast = True, not self.has_run_model
        # Many loops set the rate by hand before each update.
        while self.losses and self._new_optimizers:
            optimizer = self._new_optimizers.pop()
            self.losses.note_optimizer(type(optimizer).__name__, _rates(optimizer))
        self.listener.record(Updated(self.clock.after_step()))

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        if not self.sketch and hasattr(scaler, "_init_scale"):
            # It finds its scale by skipping updates, which the other side of a test would make.
            scaler._init_scale = min(scaler._init_scale, _SAFE_LOSS_SCALE)
        if isinstance(outputs, torch.Tensor) and outputs.numel() == 1:
            self._unscaled = outputs.detach()
        return original(scaler, outputs)

    def _rescale(self, original: Any, *args: Any, **keys: Any) -> None:
        """A gradient scaler skips the update after an overflow, which is no accumulation."""
        original(*args, **keys)
        if self.trains and not _is_compiling():
            has_updated, self._has_updated = self._has_updated, False
            if not has_updated and self.sketch:
                self.sketch.end_step(is_skipped=True)
            if not has_updated:
                self.listener.record(Updated(self.clock.after_step(), is_skipped=True))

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


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A script may compile its whole step, and the compiler would trace into the watcher."""
    compiler = sys.modules.get("torch._dynamo")
    return compiler.disable(function) if compiler else function


def _scheduled_rates(optimizer: torch.optim.Optimizer) -> list[float]:
    """A scheduler keeps the rate that it starts from. Empty if a warm-up has zeroed it."""
    groups = optimizer.param_groups
    rates = [float(group.get("initial_lr") or group.get("lr") or 0) for group in groups]
    return rates if any(rates) else []


def _rates(optimizer: torch.optim.Optimizer) -> list[float]:
    return [float(group.get("lr") or 0) for group in optimizer.param_groups]
