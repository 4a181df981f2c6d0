"""PyTorch's devices, the preferred kinds first."""

from batchfit_probe.backends.pytorch.devices.base import TorchDevice
from batchfit_probe.backends.pytorch.devices.cpu import Cpu
from batchfit_probe.backends.pytorch.devices.cuda import Cuda, Rocm
from batchfit_probe.backends.pytorch.devices.mps import Mps
from batchfit_probe.backends.pytorch.devices.xpu import Xpu

KINDS = (Cuda, Rocm, Xpu, Mps, Cpu)

__all__ = ["KINDS", "TorchDevice"]
