"""Activations are computed again in the backward pass, instead of being kept."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from batchfit_probe.options.base import Option, Parts, does_not_apply
from batchfit_probe.options.compiling import torch_graphs


def use_checkpointing(module: Any) -> None:
    """By the library's own switch, or else around each of the blocks that repeat."""
    from functools import partial

    from torch.nn import ModuleList, Sequential
    from torch.utils.checkpoint import checkpoint

    if getattr(module, "supports_gradient_checkpointing", False):
        module.gradient_checkpointing_enable({"use_reentrant": False})
    elif hasattr(module, "set_grad_checkpointing"):
        module.set_grad_checkpointing(True)
    else:
        is_stack = isinstance(module, (ModuleList, Sequential))
        kinds = [type(part) for part in module.children() if is_stack and list(part.children())]
        for part in module.children():
            if kinds.count(type(part)) > 1 and not isinstance(part, ModuleList):
                part.forward = partial(checkpoint, part.forward, use_reentrant=False)
            else:
                use_checkpointing(part)


class Checkpointing(Option):
    """The snippet holds `use_checkpointing` itself, so it wraps the blocks that were measured."""

    name = "checkpointing"
    needs_training = saves_memory = True
    without_effect = "nothing was computed again in the backward pass"
    _has_recomputed = False

    def switch_on(self, parts: Parts) -> None:
        (model,) = parts.models
        if any(map(_is_on, model.modules())):
            raise does_not_apply("the model uses it already")
        use_checkpointing(model)
        if not any(map(_is_on, model.modules())):
            raise does_not_apply(
                "the model has no blocks that repeat in a Sequential or ModuleList"
            )

    def switch_off(self, parts: Parts) -> None:
        for module in parts.models[0].modules():
            if _is_wrapped(module):
                module.forward = module.forward.args[0]
            for name in _SWITCHES:
                if getattr(module, name, None) is True:
                    setattr(module, name, False)

    @contextlib.contextmanager
    def watching(self, framework: str, is_compiled: bool) -> Iterator[None]:
        import torch
        from torch.utils.module_tracker import ModuleTracker

        def note(*_: object) -> None:
            if not torch.compiler.is_compiling() and tracker.is_bw:
                self._has_recomputed = True

        tracker = ModuleTracker()
        # A hook would become part of a compiled graph.
        watch = torch.nn.modules.module.register_module_forward_pre_hook
        with contextlib.nullcontext() if is_compiled else watch(note):
            yield

    def took_effect(self, parts: Parts) -> bool:
        # A compiled backward pass calls no module, so there only the memory can tell.
        return self._has_recomputed or torch_graphs() > 0

    def lines(self, target: str) -> list[str]:
        source = inspect.getsource(use_checkpointing).replace(": Any) -> None", ")")
        return [f"\n{source}\nuse_checkpointing(model)"]


# Where transformers and timm note that it is on.
_SWITCHES = ("gradient_checkpointing", "grad_checkpointing")


def _is_wrapped(module: Any) -> bool:
    from torch.utils.checkpoint import checkpoint

    return getattr(vars(module).get("forward"), "func", None) is checkpoint


def _is_on(module: Any) -> bool:
    return _is_wrapped(module) or any(getattr(module, name, None) is True for name in _SWITCHES)
