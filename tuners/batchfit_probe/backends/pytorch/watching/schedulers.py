"""Tells a whole run about the steps of PyTorch's learning-rate schedulers."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

from torch.optim import lr_scheduler

from batchfit_probe.hooks import wrap
from batchfit_probe.loops.rates import RateTrace, Replay

# Enough for about half a million steps.
_REPLAY_SECONDS = 3.0


class SchedulerHooks:
    """Only outermost steps count, since one scheduler may step others."""

    def __init__(self, trace: RateTrace, uncompiled: Callable[[Any], Any]) -> None:
        self._trace, self._is_stepping = trace, False
        self._around = uncompiled(self._step)
        self._wrapped: set[type] = set()
        for kind in vars(lr_scheduler).values():
            if isinstance(kind, type) and kind.__module__ == lr_scheduler.__name__:
                self._wrap(kind)
        wrap(lr_scheduler.LRScheduler, "__init__", self._new_scheduler)

    def _new_scheduler(self, original: Any, scheduler: Any, *args: Any, **keys: Any) -> None:
        """A subclass may have a `step` of its own."""
        self._wrap(type(scheduler))
        original(scheduler, *args, **keys)

    def _wrap(self, kind: type) -> None:
        if "step" in vars(kind) and kind not in self._wrapped:
            self._wrapped.add(kind)
            wrap(kind, "step", self._around)

    def _step(self, original: Any, scheduler: Any, *args: Any, **keys: Any) -> Any:
        if self._is_stepping or isinstance(scheduler.optimizer, SimpleNamespace):
            return original(scheduler, *args, **keys)
        # One that is told where the run stands sets the true rate. Its constructor steps it too.
        is_told = any(value is not None for value in (*args, *keys.values()))
        if not is_told and getattr(scheduler, "last_epoch", 0) >= 0:
            self._trace.note_schedule_step(scheduler, functools.partial(_replay_of, scheduler))
        self._is_stepping = True
        try:
            result = original(scheduler, *args, **keys)
        finally:
            self._is_stepping = False
        # A score means nothing in this run.
        if not is_told or isinstance(scheduler, lr_scheduler.ReduceLROnPlateau):
            self._trace.scheduled[id(scheduler)] = max(rates_of(scheduler.optimizer))
        return result


def rates_of(optimizer: Any) -> list[float]:
    return [float(group.get("lr") or 0) for group in optimizer.param_groups]


def _replay_of(scheduler: Any) -> Replay:
    own = scheduler.optimizer
    groups = [{**group, "params": [], "lr": float(group["lr"])} for group in own.param_groups]
    # `step` and `_opt_called` keep it from warning that its optimizer has not stepped.
    step = SimpleNamespace(_wrapped_by_lr_sched=True)
    defaults = getattr(own, "defaults", {})
    optimizer = SimpleNamespace(param_groups=groups, defaults=defaults, step=step, _opt_called=True)
    twin = _detached(scheduler, optimizer)

    def replay(counts: Sequence[int]) -> Iterator[float]:
        done, deadline = 0, time.monotonic() + _REPLAY_SECONDS
        for count in counts:
            if type(twin) is lr_scheduler.LambdaLR and count > done:
                twin.last_epoch, done = twin.last_epoch + count - done - 1, count - 1
            while done < count:
                if time.monotonic() > deadline:
                    return
                twin.step()
                done += 1
            yield max(rates_of(optimizer))

    return replay


def _detached(value: Any, optimizer: Any) -> Any:
    """A copy that sets this optimizer's rates. A deep one would copy the model too."""
    if isinstance(value, list | tuple):
        return [_detached(item, optimizer) for item in value]
    if not isinstance(value, lr_scheduler.LRScheduler):
        return value
    twin = object.__new__(type(value))
    vars(twin).update({name: _detached(own, optimizer) for name, own in vars(value).items()})
    twin.optimizer = optimizer
    return twin
