"""Convolutions on pictures whose channels lie next to each other in memory."""

from __future__ import annotations

from typing import Any

from batchfit_probe.options.base import Option, Parts, does_not_apply


class ChannelsLast(Option):
    """Converts the weights; a convolution then gives its output the same layout."""

    name = "channels_last"
    without_effect = "no convolution's weights are in that layout"

    def switch_on(self, parts: Parts) -> None:
        import torch

        if not _kernels(parts):
            raise does_not_apply("the model has no 2-D convolution")
        if self.took_effect(parts):
            raise does_not_apply("the model has that layout already")
        parts.models[0].to(memory_format=torch.channels_last)

    def switch_off(self, parts: Parts) -> None:
        import torch

        parts.models[0].to(memory_format=torch.contiguous_format)

    def took_effect(self, parts: Parts) -> bool:
        # `is_contiguous` cannot tell the layouts apart where an axis has length 1.
        return any(w.stride(1) == 1 < max(w.stride()[2:]) for w in _kernels(parts))

    def lines(self, target: str) -> list[str]:
        when = "before the optimizer's first step"
        return [f"model = model.to(memory_format=torch.channels_last)  # {when}"]


def _kernels(parts: Parts) -> list[Any]:
    from torch.nn.parameter import is_lazy

    weights = (weight for model in parts.models for weight in model.parameters())
    return [weight for weight in weights if not is_lazy(weight) and weight.dim() == 4]
