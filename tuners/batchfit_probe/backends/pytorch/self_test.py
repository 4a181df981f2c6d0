"""Doctor's primitives in PyTorch."""

from __future__ import annotations

from collections.abc import Callable

import torch

from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.precision import autocast, cast, switches, torch_dtype
from batchfit_probe.interfaces import SelfTest
from batchfit_probe.numerics.precision import PRECISIONS


class TorchSelfTest(SelfTest):
    """Multiplies one square matrix by itself."""

    def __init__(self, device: TorchDevice) -> None:
        self._device = device
        self._type = device.torch_type
        side = 512 if device.kind == "cpu" else 2048
        self._matrix = torch.rand(side, side, device=self._type)
        self._product = torch.zeros_like(self._matrix)

    def allocate(self, size: int) -> None:
        filled = torch.ones(size, dtype=torch.uint8, device=self._type)
        self._device.synchronize()
        del filled

    def multiply(self, times: int) -> None:
        for _ in range(times):
            torch.mm(self._matrix, self._matrix, out=self._product)

    def fetch(self) -> None:
        self._product[0, 0].item()

    def product(self, dtype: str, side: int) -> Callable[[], object]:
        kind = torch_dtype(PRECISIONS[dtype].computes_in)
        matrix, other = torch.randn(2, side, side, device=self._type, dtype=kind)
        result = torch.empty_like(matrix)

        def run() -> None:
            with switches(PRECISIONS[dtype], self._type):
                torch.mm(matrix, other.T, out=result)

        return run

    def run_dtype(self, dtype: str) -> tuple[str, float]:
        torch.manual_seed(0)
        layer, inputs = torch.nn.Linear(256, 256, bias=False), torch.randn(256, 256)
        exact = inputs.double() @ layer.weight.detach().double().T
        precision = PRECISIONS[dtype]
        cast(layer, weights := torch_dtype(precision.weights) or torch.float32)
        with torch.no_grad(), switches(precision, self._type), autocast(precision, self._type):
            output = layer.to(self._type)(inputs.to(self._type, weights))
        error = (output.cpu().double() - exact).norm() / exact.norm()
        return str(output.dtype).removeprefix("torch."), float(error)
