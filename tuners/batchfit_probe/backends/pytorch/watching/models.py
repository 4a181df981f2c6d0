"""The modules that a watched program has called, and the precision that they ran in."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator

import torch

from batchfit_probe.backends.pytorch.precision import multiplies_in_tf32
from batchfit_probe.interfaces import Device
from batchfit_probe.loops.watcher import dtype_named
from batchfit_probe.protocol.messages import ModelInfo


class CalledModels:
    """By their ids, which the events name them by."""

    def __init__(self, device: Device) -> None:
        self.modules: dict[int, torch.nn.Module] = {}
        # Asking costs time in each call of each layer, so it ends with the first steps.
        self.notes_autocast = True
        self._device, self._kind = device, getattr(device, "torch_type", "cpu")
        self._autocast: torch.dtype | None = None

    def add(self, module: torch.nn.Module) -> bool:
        """Returns False for one without weights, such as a loss."""
        if id(module) not in self.modules and next(module.parameters(), None) is not None:
            self.modules[id(module)] = module
        return id(module) in self.modules

    def weights(self) -> Iterator[torch.Tensor]:
        return (weight for module in self.modules.values() for weight in module.parameters())

    def note_autocast(self) -> None:
        with contextlib.suppress(TypeError, AttributeError, RuntimeError):  # before PyTorch 2.4
            if torch.is_autocast_enabled(self._kind):
                self._autocast = torch.get_autocast_dtype(self._kind)

    def other_device(self, ids: Collection[int]) -> str | None:
        kinds = {weight.device.type for key in ids for weight in self.modules[key].parameters()}
        return None if self._kind in kinds else min(kinds, default=None)

    def precision(self, ids: Collection[int]) -> str:
        self.notes_autocast = False
        weights = [weight for key in ids for weight in self.modules[key].parameters()]
        sizes: Counter[torch.dtype] = Counter({torch.float32: 0})
        for weight in filter(torch.is_floating_point, weights):
            sizes[weight.dtype] += weight.numel()
        stored = sizes.most_common(1)[0][0]
        names = (str(dtype).removeprefix("torch.") for dtype in (self._autocast or stored, stored))
        name = dtype_named(*names) or "as-is"
        return "tf32" if name == "fp32" and self._kind == "cuda" and multiplies_in_tf32() else name

    def describe(self, trains: bool, input_shapes: list[list[int]]) -> ModelInfo:
        modules = list(self.modules.values())
        weights = {id(p): p for module in modules for p in module.parameters()}.values()
        sized = [p for p in weights if not torch.nn.parameter.is_lazy(p)]
        trained = [p for p in sized if p.requires_grad and trains]
        largest = max(modules, key=lambda module: len(list(module.parameters())), default=None)
        largest = getattr(largest, "_orig_mod", largest)
        is_wrapped = isinstance(largest, torch.nn.parallel.DistributedDataParallel)
        kind = type(getattr(largest, "module", None) if is_wrapped else largest)
        layers = (layer for module in modules for layer in module.modules())
        return ModelInfo(
            f"{kind.__module__}.{kind.__qualname__}" if modules else "functions",
            sum(p.numel() for p in sized),
            sum(p.numel() for p in trained),
            input_shapes,
            any(isinstance(layer, torch.nn.modules.batchnorm._BatchNorm) for layer in layers),
            trainable_bytes=sum(p.numel() * p.element_size() for p in trained),
        )
