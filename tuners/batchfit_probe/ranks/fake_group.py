"""Lets one process be rank 0 of many, under PyTorch's fake process group.

Its collectives move no data, so the shards and the memory are right, and the results are not.
"""

from __future__ import annotations

import itertools
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from batchfit_probe.hooks import rebind, wrap

_COLLECTIVES = (
    *("all_gather_single", "all_gather_into_tensor"),
    *("reduce_scatter_single", "reduce_scatter_tensor"),
)


def install(world_size: int) -> None:
    distributed, parallel = map(import_module, ("torch.distributed", "torch.nn.parallel"))
    fake = import_module("torch.testing._internal.distributed.fake_pg")
    hooks = import_module("torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks")

    def join(original: Any, *_: Any, **__: Any) -> None:
        original("fake", rank=0, world_size=world_size, store=fake.FakeStore())

    def subgroup(original: Any, ranks: Any = None, *_: Any, **keys: Any) -> Any:
        return original(ranks, group_desc=keys.get("group_desc"))

    def replicate(original: Any, model: Any, *args: Any, **keys: Any) -> None:
        original(model, *args, **keys)
        # Its own way of reducing gradients fails an assertion in this group.
        model.register_comm_hook(None, hooks.noop_hook)
        model.register_comm_hook = model._register_builtin_comm_hook = lambda *_, **__: None

    for name, around in (("init_process_group", join), ("new_group", subgroup)):
        before = getattr(distributed, name)
        wrap(distributed, name, around)
        rebind(name, before, getattr(distributed, name))
    wrap(parallel.DistributedDataParallel, "__init__", replicate)
    _stage_as_gloo_does(distributed)


def _stage_as_gloo_does(distributed: Any) -> None:
    """On a CPU, each collective goes through a copy of the whole tensor. An all-gather's is made
    on one of two threads, each of which has a heap of its own."""
    threads = itertools.cycle([ThreadPoolExecutor(1), ThreadPoolExecutor(1)])

    def staged(original: Any, *args: Any, **keys: Any) -> Any:
        tensors = (value for value in (*args, *keys.values()) if hasattr(value, "numel"))
        whole = max(tensors, key=lambda tensor: tensor.numel())
        if whole.device.type == "cpu" and "gather" in original.__name__:
            next(threads).submit(lambda: whole.clone().shape).result()
        elif whole.device.type == "cpu":
            whole.clone()
        return original(*args, **keys)

    for name in _COLLECTIVES:
        wrap(distributed, name, staged)
