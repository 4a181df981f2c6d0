"""An optimizer's step as one kernel for all weights."""

from __future__ import annotations

import collections
import contextlib
import copy
from collections.abc import Iterator
from functools import partial
from typing import Any

from batchfit_probe.options.base import Option, Parts, does_not_apply
from batchfit_probe.protocol.messages import Failure

_KERNELS = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
_COMPARED_WEIGHTS, _TOLERANCE = 8, 0.05
_LOOP = """\
for group in optimizer.param_groups:  # before its first step
    group.update(fused=True, foreach=False)"""
_HOOK = """
from torch.optim.optimizer import register_optimizer_step_pre_hook

def fuse(optimizer, *_):
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=False)

register_optimizer_step_pre_hook(fuse)"""


class FusedOptimizer(Option):
    """Changes the optimizers that exist, so it also serves those that the user's code makes."""

    name = "fused_optimizer"
    needs_training = True
    without_effect = "no fused kernel ran"
    _has_run = False

    def switch_on(self, parts: Parts) -> None:
        groups = [g for o in parts.optimizers for g in o.param_groups if "fused" in g]
        if not groups:
            names = " or ".join(sorted({type(o).__name__ for o in parts.optimizers}))
            raise does_not_apply(f"there is no fused {names or 'optimizer'}")
        if all(group["fused"] for group in groups):
            raise does_not_apply("the optimizer is fused already")
        for optimizer in parts.optimizers:
            for weight, state in optimizer.state.items():
                shaped = (x for x in state.values() if getattr(x, "shape", None) == weight.shape)
                if any(tensor.stride() != weight.stride() for tensor in shaped):
                    # The kernel would pair the wrong elements, without an error.
                    raise does_not_apply(
                        "the optimizer's state has another layout than the weights"
                    )
        for group in groups:
            group.update(fused=True, foreach=False)

    @contextlib.contextmanager
    def watching(self, framework: str, is_compiled: bool) -> Iterator[None]:
        import torch

        def noted(kernel: Any, *args: Any, **keys: Any) -> Any:
            self._has_run = True
            return kernel(*args, **keys)

        kernels = {name: getattr(torch, name) for name in _KERNELS if hasattr(torch, name)}
        vars(torch).update({name: partial(noted, kernel) for name, kernel in kernels.items()})
        try:
            yield
        finally:
            vars(torch).update(kernels)

    def took_effect(self, parts: Parts) -> bool:
        return self._has_run

    def check(self, parts: Parts) -> None:
        for optimizer in parts.optimizers:
            for group in (group for group in optimizer.param_groups if group.get("fused")):
                fused, plain = (_updates(optimizer, group, is_fused) for is_fused in (True, False))
                for ours, theirs in zip(fused, plain, strict=True):
                    if (ours - theirs).norm() > _TOLERANCE * theirs.norm():
                        raise Failure("numerics", "the fused update differs from the plain one")

    def lines(self, target: str) -> list[str]:
        return [_LOOP if target == "torch" else _HOOK]


def _updates(optimizer: Any, group: dict[str, Any], is_fused: bool) -> list[Any]:
    """What a first step adds to a few of the group's weights; the real ones stay as they are."""
    import torch

    twin = copy.copy(optimizer)
    twin.state = collections.defaultdict(dict)
    for weight in [w for w in group["params"] if w.grad is not None][:_COMPARED_WEIGHTS]:
        zeros = torch.zeros_like(weight)
        zeros.grad = weight.grad.clone()
        twin.state[zeros] = copy.deepcopy(optimizer.state.get(weight, {}))
    weights = list(twin.state)
    twin.param_groups = [{**group, "params": weights, "fused": is_fused, "lr": 0.01}]
    twin.step()
    return [weight.float() for weight in weights]
