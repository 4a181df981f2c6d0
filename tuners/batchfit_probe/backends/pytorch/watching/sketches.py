"""Takes a step's outputs and gradients from a watched PyTorch program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import torch

from batchfit_probe.backends.pytorch.starting_point import own_shard
from batchfit_probe.loops.sketching import StepSketch


class TorchSketch:
    """The watcher calls it around each model's call, and in place of each update."""

    def __init__(self, sketch: StepSketch) -> None:
        self._sketch = sketch
        self._disturbed: set[int] = set()
        # Its own, so that the program draws the same batches as without the noise.
        self._noise = torch.Generator().manual_seed(0)

    def before_call(self, module: torch.nn.Module) -> None:
        for weight in map(own_shard, module.parameters()) if self._sketch.plan.rounding else ():
            is_ready = weight.is_floating_point() and not torch.nn.parameter.is_lazy(weight)
            if is_ready and id(weight) not in self._disturbed:
                self._disturbed.add(id(weight))
                noise = (
                    torch.randn(weight.shape, generator=self._noise) * self._sketch.plan.rounding
                )
                weight.data.mul_(1 + noise.to(weight))

    def after_call(self, outputs: object, ends_step: bool) -> None:
        self._sketch.add("outputs", _tensors_in(outputs))
        if ends_step:
            self._sketch.end_step()

    def end_step(self, weights: Iterable[torch.Tensor], scale: float = 1.0) -> None:
        gradients = (own_shard(w.grad).to_dense() / scale for w in weights if w.grad is not None)
        self._sketch.add("gradients", gradients)
        self._sketch.end_step()


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value.detach()
    elif isinstance(value, Mapping | tuple | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(part)
