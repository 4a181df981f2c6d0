"""PyTorch, as a framework of the probe."""

from __future__ import annotations

from importlib import import_module

import torch

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.pytorch.devices import KINDS
from batchfit_probe.backends.pytorch.self_test import TorchSelfTest
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.protocol.job import Job, trains


class Torch(BuiltInFramework):
    """PyTorch's parts."""

    name, version = "torch", torch.__version__
    device_classes, workload_class, self_test_class = KINDS, TorchWorkload, TorchSelfTest

    def preload(self, job: Job) -> None:
        if trains(job) or job.get("compile"):
            import_module("torch._dynamo")  # the first optimizer would, in every fork

    def threads(self) -> int:
        return torch.get_num_threads()
