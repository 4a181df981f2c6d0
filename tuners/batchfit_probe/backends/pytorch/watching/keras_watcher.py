"""Adds what Keras does in its own way when it runs on PyTorch."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any, cast

import torch

from batchfit_probe.backends import keras_parts
from batchfit_probe.backends.pytorch.starting_point import projected_gradient
from batchfit_probe.backends.pytorch.watching.training import is_compiling, uncompiled
from batchfit_probe.backends.pytorch.watching.watcher import TorchWatcher
from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.events import OptimizerMade, Updated
from batchfit_probe.loops.watcher import Listener
from batchfit_probe.protocol.messages import ModelInfo


class TorchAndKerasWatcher(TorchWatcher):
    """Its layers are modules and its `fit` reads a `DataLoader`, so those are seen already. Its
    optimizers, its dtypes and its files are not. Without Keras nothing is added."""

    loop_modules = (*TorchWatcher.loop_modules, "keras.src.backend.torch.trainer")

    def __init__(self, device: Device, listener: Listener) -> None:
        super().__init__(device, listener)
        self._used = keras_parts.UsedOptimizers(self)
        self._keras_optimizers: list[Any] = []
        self._announced = 0
        self._applied: Counter[int] = Counter()

    def install(self) -> None:
        super().install()
        after_import("keras", self._watch_keras)

    def precision(self, modules: Collection[int]) -> str:
        own = super().precision(modules)
        policy = keras_parts.precision_of(self._models.modules[key] for key in modules)
        return own if policy in (None, "fp32") else str(policy)

    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        info = super().describe(trains, input_shapes)
        return (
            replace(info, has_batch_norm=True)
            if keras_parts.has_batch_norm(self.models())
            else info
        )

    def _watch_keras(self, keras: ModuleType) -> None:
        if keras.backend.backend() != "torch":
            return
        optimizer, scaler = keras.optimizers.Optimizer, keras.optimizers.LossScaleOptimizer
        backend = sys.modules["keras.src.backend"]
        wrap(optimizer, "__init__", self._new_keras_optimizer)
        for kind in (optimizer, scaler):
            wrap(kind, "apply", self._apply)
            if self.losses:
                wrap(kind, "scale_loss", self._scale_loss)
        wrap(torch.autograd, "backward", uncompiled(self._announce_optimizers))
        keras_parts.watch_plateaus(self, keras)
        wrap(keras.Model, "fit", self._announce_optimizers)
        for name in ("save", "save_weights"):
            wrap(keras.Model, name, self._save)
        for owner in (keras.models, keras.saving):
            wrap(owner, "save_model", self._save)
        trainer = sys.modules.get("keras.src.backend.torch.trainer")
        wrap(getattr(trainer, "TorchEpochIterator", None), "_get_iterator", _with_length)
        # These run a model on stand-ins for tensors, to build it.
        wrap(keras.Model, "_symbolic_build", self._build)
        wrap(backend, "compute_output_spec", self._build)
        if self.losses:
            wrap(backend.random, "dropout", self._drop_out)

    def _forward(self, original: Any, module: Any, args: Any, keys: Any) -> Any:
        if self._is_symbolic(args, keys):
            return self._build(original, module, *args, **keys)
        is_layer = hasattr(module, "_flatten_layers")
        if not (is_layer and module.training and keys.get("training") is False):
            return super()._forward(original, module, args, keys)

        # Keras takes its mode as an argument, and the event takes it from the module afterwards.
        def call(*args: Any, **keys: Any) -> Any:
            result = original(*args, **keys)
            vars(module)["training"] = False
            return result

        try:
            return super()._forward(call, module, args, keys)
        finally:
            vars(module)["training"] = True

    @staticmethod
    def _is_symbolic(args: Any, keys: Any) -> bool:
        """Whether the call only joins layers into a model."""
        first = next(iter(args or keys.values()), None)
        while isinstance(first, list | tuple | dict) and first:
            first = next(iter(first.values() if isinstance(first, dict) else first))
        return type(first).__name__ == "KerasTensor"

    def _build(self, original: Any, /, *args: Any, **keys: Any) -> Any:
        if self.is_inside:
            return original(*args, **keys)
        return self._unwatched(original, *args, **keys)

    def _drop_out(self, original: Any, inputs: Any, *args: Any, **keys: Any) -> Any:
        return inputs if self._is_frozen else original(inputs, *args, **keys)

    def _new_keras_optimizer(self, original: Any, optimizer: Any, *args: Any, **keys: Any) -> None:
        original(optimizer, *args, **keys)
        if "LossScale" not in type(optimizer).__name__:
            self._keras_optimizers.append(optimizer)
            self._used.note_made(optimizer)

    def _announce_optimizers(self, original: Any, *args: Any, **keys: Any) -> Any:
        """Loading a model makes an optimizer too, so one counts only once training begins."""
        while self._announced < len(self._keras_optimizers) and self.trains is not False:
            optimizer, self.trains = self._keras_optimizers[self._announced], True
            self._announced += 1
            if self.losses:
                rate = self._used.rate_of(optimizer)
                self.losses.note_optimizer(type(optimizer).__name__, [rate])
            self.listener.record(OptimizerMade(self.clock.now()))
        if self.losses and self._unscaled is None and args and isinstance(args[0], torch.Tensor):
            self._unscaled = self._share_of(args[0])
        return original(*args, **keys)

    def _scale_loss(self, original: Any, optimizer: Any, loss: Any) -> Any:
        if isinstance(loss, torch.Tensor):
            self._unscaled = self._share_of(loss)
        return original(optimizer, loss)

    def _share_of(self, loss: torch.Tensor) -> torch.Tensor | None:
        """An optimizer that accumulates takes the mean of its batches."""
        batches = max(map(keras_parts.accumulation, self._keras_optimizers), default=1)
        return loss.detach() / batches if loss.numel() == 1 else None

    def _apply(self, original: Any, optimizer: Any, grads: Any, *args: Any, **keys: Any) -> Any:
        apply = uncompiled(self._watch_apply) if is_compiling() else self._watch_apply
        return apply(optimizer, grads, lambda: original(optimizer, grads, *args, **keys))

    def _watch_apply(self, optimizer: Any, gradients: Any, run: Any) -> Any:
        if self.is_inside or self.trains is False:
            return run()
        if self._used.is_new(optimizer):
            self._used.note_used(optimizer)
        result, is_skipped = None, self._is_frozen and not self._look_at(optimizer, gradients)
        # After an overflow, a scaler only lowers its scale.
        if not self._is_frozen or is_skipped:
            result = self._unwatched(run)
        self._applied[id(optimizer)] += not is_skipped
        if is_skipped or not self._applied[id(optimizer)] % keras_parts.accumulation(optimizer):
            if self.sketch:
                self.sketch.end_step(is_skipped)
            if is_skipped:
                self.listener.record(Updated(self.clock.after_step(), is_skipped=True))
            else:
                keras_parts.note_update(self, optimizer)
                self._updated()
        return result

    def _look_at(self, optimizer: Any, gradients: Any) -> bool:
        """In the place of an update. False if a scaler's gradients have overflowed."""
        assert self.losses is not None
        scale = keras_parts.loss_scale(optimizer) * keras_parts.accumulation(optimizer)
        own = [
            gradient.detach().to_dense() / scale for gradient in gradients if gradient is not None
        ]
        if hasattr(optimizer, "inner_optimizer") and not all(g.isfinite().all() for g in own):
            return False
        if self.sketch:
            self.sketch.add("gradients", own)
        weights = (SimpleNamespace(grad=gradient, numel=gradient.numel) for gradient in own)
        self.losses.gradient = self.losses.gradient + projected_gradient(cast("Any", weights))
        self.losses.stepped.add(id(optimizer))
        return True


def _with_length(original: Any, epochs: Any) -> Any:
    """Keras knows how many batches a `PyDataset` has, and does not tell the loader around it."""
    loader, batches = original(epochs), epochs.data_adapter.num_batches
    kind = type(getattr(loader, "dataset", None))
    if batches and kind.__module__.startswith("keras.") and not hasattr(kind, "__len__"):
        loader.dataset.__class__ = type(kind.__name__, (kind,), {"__len__": lambda _: batches})
    return loader
