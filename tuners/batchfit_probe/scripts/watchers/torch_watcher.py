"""Finds the steps of any PyTorch loop, from its forward and backward passes and its updates."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.utils.data import dataloader

from batchfit_probe.backends.pytorch.precision import multiplies_in_tf32
from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.protocol.messages import Failure, ModelInfo, refusal
from batchfit_probe.scripts.launchers import ONE_PROCESS
from batchfit_probe.scripts.watchers.base import Watcher, dtype_named
from batchfit_probe.scripts.watchers.torch_loaders import Loaders, shapes_in

# After this many batches without an update, the script evidently updates by hand.
_MOST_ACCUMULATED = 1024
# How many passes may go by before the one that was taken to begin a batch is given up.
_PATIENCE = 3
_MAX_CALLS, _MOST_SKIPPED = 4, 64

_is_compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_compiling", lambda: False
)


class _Call(NamedTuple):
    """An outermost call of a module that has weights."""

    module: torch.nn.Module
    place: int
    shapes: list[list[int]]
    has_gradients: bool


class TorchWatcher(Watcher):
    """A batch is new if a loader gave it. Without one, it is new when the script is back at the
    line that ran the first, so that a batch which several models see counts once."""

    def install(self) -> None:
        self._loaders = Loaders()
        # Inside a forward or backward pass, or in a loader's worker, nothing is watched.
        self._is_inside = False
        self._is_updating = self._has_counted_in_update = self._has_updated = False
        self._has_learned = self._has_run_backward = False
        self._calls: dict[tuple[int, bool], _Call] = {}
        # Where models ran in any step, and where they ran without gradients in the last one.
        self._step_places: set[int] = set()
        self._routine: set[int] = set()
        self._anchor: int | None = None
        self._misses = self._since_update = self._optimizers = 0
        self._modules: dict[int, torch.nn.Module] = {}
        self._training_modes: dict[int, bool] = {}
        self._shapes: list[list[int]] = []
        self._autocast: torch.dtype | None = None
        self._loss: torch.Tensor | None = None
        self._unscaled: torch.Tensor | None = None
        self._raced: list[torch.optim.Optimizer] = []
        self._pid = os.getpid()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_inside", True))
        self._wrap_modules()
        self._updated_eagerly = _uncompiled(self._updated)
        for owner, name, around in (
            (torch.autograd, "backward", _uncompiled(self._backward)),
            (torch.optim.Optimizer, "__init__", self._new_optimizer),
            (dataloader.DataLoader, "__iter__", self._iterate),
            (dataloader._BaseDataLoaderIter, "__next__", self._fetch),
            (getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "update", self._rescale),
            (torch, "save", self._save),
            (torch.multiprocessing, "spawn", self._spawn),
            (torch.multiprocessing, "start_processes", self._spawn),
        ):
            wrap(owner, name, around)
        if self.losses:
            wrap(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", self._scale)
        # One call of `generate` is one batch, though it runs the model for every token.
        after_import(
            "transformers.generation.utils",
            lambda module: wrap(module.GenerationMixin, "generate", self._generate),
        )

    def _wrap_modules(self) -> None:
        original = torch.nn.Module.__call__

        def call(module: torch.nn.Module, *args: Any, **keys: Any) -> Any:
            if _is_compiling():
                return original(module, *args, **keys)
            if not self._is_inside:
                return self._forward(original, module, args, keys)
            if self.dtype is None:
                self._note_autocast()
            return original(module, *args, **keys)

        torch.nn.Module.__call__ = call  # type: ignore[method-assign]

    def _generate(self, original: Any, module: Any, *args: Any, **keys: Any) -> Any:
        if self._is_inside:
            return original(module, *args, **keys)
        with torch.no_grad():
            return self._forward(original, module, args, keys)

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._is_inside = True
        try:
            yield
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self._is_inside = False

    def _forward(self, original: Any, module: Any, args: Any, keys: Any) -> Any:
        if id(module) not in self._modules and not _has_weights(module):
            return original(module, *args, **keys)
        if not self.has_run_model:
            self.has_run_model = True
            self.listener.begin()
        self._modules[id(module)] = module
        key = id(module), torch.is_grad_enabled()
        if self.trains and self._validates(module, key[1]):
            with self.steps.aside(), self._inside():
                return original(module, *args, **keys)
        if self.trains and key[1] and not self._has_learned:
            # What came before, such as a first validation, is start-up.
            self._has_learned = True
            self.steps.restart()
        self.steps.work()
        if key not in self._calls or not self.trains:
            self._calls[key] = _Call(module, _place(), shapes_in((*args, *keys.values())), key[1])
        if self.dtype is None:
            self._note_autocast()
        with self._inside():
            result = original(module, *args, **keys)
        if not self.trains:
            self._inferred(self._calls.pop(key))
        return result

    def _validates(self, module: torch.nn.Module, has_gradients: bool) -> bool:
        """A teacher, or a generator under `no_grad`, runs in every step and is part of it."""
        if not self._training_modes:
            return False
        if self._loaders.is_between_epochs and self.position == 0:
            return _place() not in self._step_places
        is_trained = id(module) in self._training_modes
        if is_trained and self._training_modes[id(module)] and not module.training:
            return True
        if has_gradients:
            return False
        if self._loaders.is_on_another:
            return True
        if not is_trained or (place := _place()) in self._routine:
            return False
        self._calls[place, False] = _Call(module, place, [], False)
        return True

    def _inferred(self, call: _Call) -> None:
        """The first model that gets a whole batch marks the steps."""
        if self._anchor is None:
            self._misses += 1
            is_whole = any(self.expected in shape for shape in call.shapes)
            if is_whole or self._loaders.has_batch or self._misses > _PATIENCE:
                self._anchor = id(call.module)
        if self._anchor == id(call.module):
            self._count([call], is_new=True)
            self.steps.end_cycle()

    def _backward(self, original: Any, tensors: Any, *args: Any, **keys: Any) -> Any:
        if self._is_inside or self.trains is False:
            return original(tensors, *args, **keys)
        if not self.has_run_model:
            self.has_run_model = True
            self.listener.begin()
        self._start_training()
        self._has_run_backward = True
        self.steps.work()
        with self._inside():
            result = original(tensors, *args, **keys)
        if isinstance(tensors, torch.Tensor) and tensors.numel() == 1:
            self._loss = tensors.detach()
            if self.losses:
                loss, self._unscaled = self._unscaled, None
                self.losses.add((self._loss if loss is None else loss).float())
        self._trained()
        return result

    def _trained(self) -> None:
        calls, self._calls = list(self._calls.values()), {}
        learning = [call for call in calls if call.has_gradients]
        self._training_modes |= {id(call.module): call.module.training for call in learning}
        self._step_places |= {call.place for call in calls}
        place = learning[0].place if learning else _place()
        if self._anchor is None or self._misses > _PATIENCE:
            self._anchor = place
        if place == self._anchor:
            self._misses, self._routine = 0, set()
        self._routine |= {call.place for call in calls if not call.has_gradients}
        # L-BFGS runs its closure many times on one batch.
        if not (self._is_updating and self._has_counted_in_update):
            self._has_counted_in_update = True
            self._count((learning or calls)[:_MAX_CALLS], is_new=place == self._anchor)
        self._since_update += 1
        if not self._optimizers or (
            not self._has_updated and self._since_update > _MOST_ACCUMULATED
        ):
            self._end_cycle()

    def _end_cycle(self) -> None:
        self._misses += 1
        self.steps.end_cycle()
        if self._loaders.is_between_epochs:
            self.steps.between_epochs()

    def _count(self, calls: list[_Call], is_new: bool) -> None:
        fed = self._loaders.take(self.expected) if not self.position else None
        if fed == 0 or (fed is None and not is_new):
            return
        shapes = [shape for call in calls for shape in call.shapes]
        lengths = [length for shape in shapes for length in shape]
        if fed is None and self.position == 0:
            fed = self._size_of_kept(lengths)
        if fed and (epoch := self._loaders.training):
            self.is_ragged = epoch.is_ragged
        if not (size := self.size_of([fed or 0, *lengths])):
            cause = "the script's steps use no DataLoader, and pass no tensor to an nn.Module"
            self.listener.fail(refusal("no_steps", f"{cause}, so its samples cannot be counted"))
        if self.dtype is None:
            self._note_first(calls)
        if (epoch := self._loaders.training) and self.position == 0:
            self.dataset_size, self.drops_last = epoch.size, epoch.drops_last
            self.workers, self.read_ahead = epoch.workers, epoch.read_ahead
        self.steps.count(size)

    def _size_of_kept(self, lengths: list[int]) -> int:
        """Of a batch that the script took from its loader earlier, as with `list(loader)`."""
        size, *known = self.lengths or [self.expected or 0]
        return dict(zip(reversed(known), reversed(lengths), strict=False)).get(size, size)

    def _note_autocast(self) -> None:
        kind = getattr(self.device, "torch_type", "cpu")
        with contextlib.suppress(TypeError, AttributeError, RuntimeError):  # before PyTorch 2.4
            if torch.is_autocast_enabled(kind):
                self._autocast = torch.get_autocast_dtype(kind)

    def _note_first(self, calls: list[_Call]) -> None:
        self._shapes = calls[0].shapes if calls else []
        weights = [p for call in calls for p in call.module.parameters()]
        kinds = {weight.device.type for weight in weights}
        if kinds and getattr(self.device, "torch_type", "cpu") not in kinds:
            ran, own = min(kinds), self.device.info.id
            fix = f"tune with --device {ran}, or give the script its own flag for {own}"
            message = f"the script runs its model on {ran}, and the job is for {own}; {fix}"
            self.listener.fail(refusal("wrong_device", message))
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for weight in filter(torch.is_floating_point, weights):
            sizes[weight.dtype] += weight.numel()
        stored = sizes.most_common(1)[0][0]
        names = (str(dtype).removeprefix("torch.") for dtype in (self._autocast or stored, stored))
        self.dtype = dtype_named(*names) or "as-is"
        if self.dtype == "fp32" and "cuda" in kinds and multiplies_in_tf32():
            self.dtype = "tf32"

    def _start_training(self) -> None:
        if self.trains is None:
            self.trains, self._anchor, self._misses = True, None, 0
            self.lengths, self.dtype = [], None
            self.steps.restart()

    def _new_optimizer(self, original: Any, optimizer: Any, *args: Any, **keys: Any) -> None:
        original(optimizer, *args, **keys)
        self._start_training()
        self._optimizers += 1
        if self.losses:
            self._raced.append(optimizer)
            self.losses.note_optimizer(type(optimizer).__name__, _rates(optimizer))
        self.settling_cycles = min(self._optimizers, 2)
        # PyTorch's own hooks miss a `step` that a subclass wraps, and cannot see an exception.
        if not getattr((kind := type(optimizer)).step, "_is_watched", False):
            wrap(kind, "step", self._update)
            kind.step._is_watched = True

    def _update(self, original: Any, *args: Any, **keys: Any) -> Any:
        if _is_compiling():
            result = original(*args, **keys)
            self._updated_eagerly()
            return result
        if self._is_updating or self._is_inside or not self.trains:
            return original(*args, **keys)
        self._is_updating, self._has_counted_in_update = True, False
        try:
            result = original(*args, **keys)
        except Exception as error:
            self.listener.raised(error)
            raise
        finally:
            self._is_updating = False
        self._updated()
        return result

    def _updated(self) -> None:
        # Gradients may come from `autograd.grad` or `torch.func`, with no backward pass.
        if not self._has_run_backward and self.has_run_model:
            self._trained()
        self._has_updated = True
        # Many loops set the rate by hand before each update.
        while self.losses and self._raced:
            optimizer = self._raced.pop()
            self.losses.note_optimizer(type(optimizer).__name__, _rates(optimizer))
        self._end_cycle()

    def _scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        if isinstance(outputs, torch.Tensor) and outputs.numel() == 1:
            self._unscaled = outputs.detach()
        return original(scaler, outputs)

    def _rescale(self, original: Any, *args: Any, **keys: Any) -> None:
        """A gradient scaler skips the update after an overflow, which is no accumulation."""
        original(*args, **keys)
        if self.trains and not self._has_updated and not _is_compiling():
            self.settling_cycles = self.steps.tally.cycles + 1 + min(self._optimizers, 2)
            if self.settling_cycles > _MOST_SKIPPED:
                self.listener.fail(Failure("numerics", "the gradients overflow in every step"))
        if self.trains and not _is_compiling():
            self.steps.end_cycle()

    def _iterate(self, original: Any, loader: Any) -> Any:
        if self._is_inside:
            return original(loader)
        self.steps.between_epochs()
        if self._optimizers:
            self.reseed()
        iterator = original(loader)
        self._loaders.begin(loader, iterator)
        if not self._loaders.training or self._loaders.training.loader_id == id(loader):
            self._calls.clear()
        return iterator

    def _fetch(self, original: Any, iterator: Any) -> Any:
        if os.getpid() != self._pid:
            return original(iterator)
        try:
            batch = original(iterator)
        except StopIteration:
            self._loaders.ended(iterator)
            self.steps.between_epochs()
            raise
        self._loaders.fetched(iterator, batch)
        return batch

    def _save(self, original: Any, value: object, f: Any, *args: Any, **keys: Any) -> Any:
        if os.getpid() != self._pid:
            return original(value, f, *args, **keys)
        with self.steps.aside():
            return original(value, f, *args, **keys)

    def _spawn(self, *_: Any, **__: Any) -> None:
        cause = "the script trains in processes of its own, through torch.multiprocessing."
        self.listener.fail(refusal("launcher", f"{cause} Switch that off. {ONE_PROCESS}"))

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed)

    def has_finite_loss(self) -> bool:
        # A scaled loss may be infinite by design.
        return self._loss is None or not bool(self._loss.isnan().any())

    def holding_workers(self) -> Any:
        return self._loaders.held()

    def models(self) -> list[Any]:
        return list(self._modules.values())

    def describe(self) -> ModelInfo:
        modules = self.models()
        weights = {id(p): p for module in modules for p in module.parameters()}.values()
        sized = [p for p in weights if not torch.nn.parameter.is_lazy(p)]
        trained = [p for p in sized if p.requires_grad and self.trains]
        largest = max(modules, key=lambda module: len(list(module.parameters())), default=None)
        kind = type(getattr(largest, "_orig_mod", largest))
        layers = (layer for module in modules for layer in module.modules())
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}" if modules else "functions",
            sum(p.numel() for p in sized),
            sum(p.numel() for p in trained),
            self._shapes,
            any(isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) for layer in layers),
            trainable_bytes=sum(p.numel() * p.element_size() for p in trained),
        )


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A script may compile its whole step, and the compiler would trace into the watcher."""
    compiler = sys.modules.get("torch._dynamo")
    return compiler.disable(function) if compiler else function


def _rates(optimizer: torch.optim.Optimizer) -> list[float]:
    return [float(group.get("lr") or 0) for group in optimizer.param_groups]


def _has_weights(module: torch.nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _place() -> int:
    """Stands for the lines that lead to the script's present one."""
    frame: FrameType | None = sys._getframe(1)
    lines = []
    while frame:
        if frame.f_globals is not globals():
            lines.append(frame.f_lineno)
        frame = frame.f_back
    return hash(tuple(lines))
