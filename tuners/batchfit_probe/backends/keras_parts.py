"""What is read from Keras's layers and optimizers, on any of its backends."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from batchfit_probe.hooks import wrap
from batchfit_probe.loops.watcher import Watcher, dtype_named

# The steps at which a schedule is read, up to some 600,000.
_STEPS = sorted({0, *(round(1.1**power) for power in range(140))})


def layers_in(models: Iterable[Any]) -> list[Any]:
    """Each once. What is not of Keras has none."""
    flat = (model._flatten_layers() for model in models if hasattr(model, "_flatten_layers"))
    return list({id(layer): layer for layers in flat for layer in layers}.values())


def precision_of(models: Iterable[Any]) -> str | None:
    """That of the layers with the most weights, since a last layer often stays in float32."""
    sizes: Counter[tuple[str, str]] = Counter()
    for layer in layers_in(models):
        if len(layers_in([layer])) == 1:
            size = sum(math.prod(weight.shape) for weight in layer.weights)
            sizes[layer.compute_dtype, layer.variable_dtype] += size
    return dtype_named(*sizes.most_common(1)[0][0]) if sizes else None


def has_batch_norm(models: Iterable[Any]) -> bool:
    kinds = (kind for layer in layers_in(models) for kind in type(layer).__mro__)
    return any(kind.__name__ == "BatchNormalization" for kind in kinds)


def has_frozen_layers(models: Iterable[Any]) -> bool:
    return any(layer.weights and not layer.trainable for layer in layers_in(models))


def unwrapped(optimizer: Any) -> Any:
    """The one within a `LossScaleOptimizer`."""
    return getattr(optimizer, "inner_optimizer", optimizer)


def accumulation(optimizer: Any) -> int:
    """How many calls of `apply` make one update."""
    return getattr(unwrapped(optimizer), "gradient_accumulation_steps", None) or 1


def loss_scale(optimizer: Any) -> float:
    """What the gradients that `apply` gets are multiplied by."""
    if hasattr(optimizer, "get_unscaled_gradients"):  # Keras 2 leaves that to the caller
        return 1.0
    if hasattr(optimizer, "inner_optimizer"):
        return float(getattr(optimizer, "dynamic_scale", optimizer.initial_scale))
    return float(getattr(optimizer, "loss_scale_factor", None) or 1)


def peak_rate(optimizer: Any) -> float:
    """Its rate, or the highest of its schedule; 0 if it has none."""
    if not callable(rate := _rate_or_schedule(optimizer)):
        # Seven digits undo the rounding to float32.
        return float(f"{float(rate):.7g}")
    rates = [float(rate(step)) for step in _STEPS] if _is_schedule(rate) else [float(rate())]
    return float(f"{max(filter(math.isfinite, rates), default=0):.7g}")


def note_update(watcher: Watcher, optimizer: Any) -> None:
    """For a whole run. A schedule is a function of the optimizer's own count of updates."""
    if not (watcher.whole_run and optimizer):
        return
    own, rates = unwrapped(optimizer), watcher.whole_run.rates
    if _is_schedule(rate := _rate_or_schedule(own)):
        rates.note_schedule_step(rate, lambda: lambda steps: (float(rate(n)) for n in steps))
    with watcher.clock.stopped():
        rates.note_update(own, None if callable(rate) else float(rate))


def watch_plateaus(watcher: Watcher, keras: Any) -> None:
    """A score means nothing in a whole run, and neither does a rate that follows one."""

    def note(original: Any, callback: Any, *args: Any, **keys: Any) -> None:
        original(callback, *args, **keys)
        if watcher.whole_run and not callable(rate := _rate_or_schedule(callback.model.optimizer)):
            watcher.whole_run.rates.scheduled[id(callback)] = float(rate)

    wrap(keras.callbacks.ReduceLROnPlateau, "on_epoch_end", note)


def _rate_or_schedule(optimizer: Any) -> Any:
    own, names = unwrapped(optimizer), ("_learning_rate", "learning_rate", "_lr")
    return next((found for name in names if (found := getattr(own, name, None)) is not None), 0)


def _is_schedule(rate: Any) -> bool:
    return any(kind.__name__ == "LearningRateSchedule" for kind in type(rate).__mro__)


class UsedOptimizers:
    """Tells a watcher about those that get gradients. `compile` may make an idle one."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        # A callback may have changed a constant rate by the first update.
        self._constants: dict[int, float] = {}
        self._used: dict[int, Any] = {}

    def note_made(self, optimizer: Any) -> None:
        is_constant = not callable(getattr(optimizer, "_learning_rate", callable))
        self._constants[id(optimizer)] = self.rate_of(optimizer) if is_constant else 0.0

    def is_new(self, optimizer: Any) -> bool:
        return id(unwrapped(optimizer)) not in self._used

    def note_used(self, optimizer: Any) -> None:
        own = unwrapped(optimizer)
        self._used[id(own)] = own
        self._watcher.accumulates_unseen |= accumulation(own) > 1
        now = self.rate_of(own)
        first = self._constants.get(id(own)) or now
        self._watcher.first_rates += [first] if first else []
        if self._watcher.losses:
            self._watcher.losses.note_optimizer(type(own).__name__, [first, now])

    def rate_of(self, optimizer: Any) -> float:
        try:
            with self._watcher.clock.stopped():
                return peak_rate(optimizer)
        except Exception:  # a schedule is the user's code, and may take only its own kind of step
            return 0.0
