from __future__ import annotations

import platform
from importlib import import_module

import torch

from batchfit_probe.backends.pytorch.devices import KINDS, TorchDevice
from batchfit_probe.backends.pytorch.self_test import TorchSelfTest
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, Runtime


class Torch(Framework):
    def preload(self, job: Job) -> None:
        if job.get("mode") == "train" or job.get("compile"):
            import_module("torch._dynamo")  # the first optimizer would, in every fork

    def runtime(self) -> Runtime:
        return Runtime(
            "torch", torch.__version__, platform.python_version(), torch.get_num_threads()
        )

    def device_kinds(self) -> dict[str, type[TorchDevice]]:
        return KINDS

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        assert isinstance(device, TorchDevice)
        return TorchWorkload(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        assert isinstance(device, TorchDevice)
        return TorchSelfTest(device)
