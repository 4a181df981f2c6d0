"""The gradient that a real update gets at the starting weights."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from batchfit_probe.backends.pytorch.starting_point import WithoutDropout, projected_gradient
from batchfit_probe.backends.pytorch.training import Training

# A gradient scaler halves its scale at each skipped step, from 65,536.
_MOST_ATTEMPTS = 32


def first_gradient(steps: Training, updates: Sequence[Callable[[], object]]) -> list[float]:
    """The projected mean of these updates, which must move no weight. Empty if one overflows."""
    seen: dict[int, torch.Tensor] = {}

    # After the step, since the backward pass may run inside it.
    def note(optimizer: torch.optim.Optimizer, *_: object) -> None:
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        seen[id(optimizer)] = projected_gradient(weights)

    found = []
    with contextlib.ExitStack() as stack:
        for optimizer in steps.optimizers():
            stack.enter_context(optimizer.register_step_post_hook(note))
        stack.enter_context(steps.within(steps.uncompiled()))
        stack.enter_context(_without_dropout(steps))
        for update in updates:
            for _ in range(_MOST_ATTEMPTS):
                seen.clear()
                update()
                if seen and (total := torch.stack([*seen.values()]).sum(0)).isfinite().all():
                    found.append(total)
                    break
            else:
                return []
    return list(torch.stack(found).mean(0).tolist())


@contextlib.contextmanager
def _without_dropout(steps: Training) -> Iterator[None]:
    """A mode does not reach into a backward pass, where checkpointing runs the layers again."""
    original, thread = torch.nn.Module.__call__, threading.local()

    def call(module: torch.nn.Module, *given: Any, **named: Any) -> Any:
        if getattr(thread, "is_inside", False):
            return original(module, *given, **named)
        thread.is_inside = True
        try:
            with WithoutDropout():
                return original(module, *given, **named)
        finally:
            thread.is_inside = False

    with contextlib.ExitStack() as stack:
        for part in steps.model.modules():
            if isinstance(part, torch.nn.RNNBase):  # its kernel has the dropout built in
                stack.enter_context(mock.patch.object(part, "dropout", 0.0))
        stack.enter_context(mock.patch.object(torch.nn.Module, "__call__", call))
        stack.enter_context(steps.within(WithoutDropout()))
        yield
