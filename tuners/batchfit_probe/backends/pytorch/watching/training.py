"""Hooks PyTorch's backward passes, its optimizers and its gradient scalers."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.backends.pytorch.precision import skips_itself
from batchfit_probe.backends.pytorch.starting_point import projected_gradient
from batchfit_probe.backends.pytorch.watching.models import CalledModels
from batchfit_probe.backends.pytorch.watching.schedulers import rates_of
from batchfit_probe.backends.pytorch.watching.sketches import TorchSketch
from batchfit_probe.backends.pytorch.watching.unused import UnusedParts
from batchfit_probe.hooks import wrap
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.events import Backward, OptimizerMade, Updated
from batchfit_probe.loops.watcher import Listener, Watcher, place

is_compiling: Callable[[], bool] = getattr(
    getattr(torch, "compiler", None), "is_compiling", lambda: False
)

_SAFE_LOSS_SCALE = 1024.0


class TrainingWatcher(Watcher):
    """The part of the watcher that sees what a step learns."""

    def __init__(self, device: Device, listener: Listener) -> None:
        super().__init__(device, listener)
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

    def watch_training(self) -> None:
        """Only backward passes and updates, which is enough for a loop that we give its batches."""
        self._updated_eagerly = uncompiled(self._updated_in_a_graph)
        scaler = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)
        wrap(torch.autograd, "backward", uncompiled(self._backward))
        wrap(torch.optim.Optimizer, "__init__", self._new_optimizer)
        wrap(scaler, "update", self._rescale)
        if self.losses:
            wrap(scaler, "scale", self._scale)

    def has_finite_loss(self) -> bool:
        # A scaled loss may be infinite by design.
        return self._loss is None or not bool(self._loss.isnan().any())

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
        self._made_with[id(optimizer)] = rates_of(optimizer)
        if self._unused:
            self._unused.note_optimizer(optimizer)
        if self.losses:
            self._new_optimizers.append(optimizer)
            self.losses.note_optimizer(type(optimizer).__name__, rates_of(optimizer))
        # PyTorch's own hooks miss a `step` that a subclass wraps, and cannot see an exception.
        if not getattr((kind := type(optimizer)).step, "_is_watched", False):
            wrap(kind, "step", self._update)
            kind.step._is_watched = True
        self.listener.record(OptimizerMade(self.clock.now()))

    def _update(self, original: Any, *args: Any, **keys: Any) -> Any:
        if self._unused and not is_compiling():
            self._unused.note_step(args[0])
        if is_compiling():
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
            self.whole_run.rates.note_update(optimizer, max(rates_of(optimizer)))

    def _updated_in_a_graph(self, optimizer: Any) -> None:
        self._note_rate(optimizer)
        self._updated()

    def _updated(self) -> None:
        self._updates += 1
        self._has_updated, self._models.notes_autocast = True, not self.has_run_model
        # Many loops set the rate by hand before each update.
        while self.losses and self._new_optimizers:
            optimizer = self._new_optimizers.pop()
            self.losses.note_optimizer(type(optimizer).__name__, rates_of(optimizer))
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
        if self.trains and not is_compiling():
            has_updated, self._has_updated = self._has_updated, False
            if not has_updated and self.sketch:
                self.sketch.end_step(is_skipped=True)
            if not has_updated:
                self.listener.record(Updated(self.clock.after_step(), is_skipped=True))


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A script may compile its whole step, and the compiler would trace into the watcher."""
    compiler = sys.modules.get("torch._dynamo")
    return compiler.disable(function) if compiler else function


def _scheduled_rates(optimizer: torch.optim.Optimizer) -> list[float]:
    """A scheduler keeps the rate that it starts from. Empty if a warm-up has zeroed it."""
    groups = optimizer.param_groups
    rates = [float(group.get("initial_lr") or group.get("lr") or 0) for group in groups]
    return rates if any(rates) else []
