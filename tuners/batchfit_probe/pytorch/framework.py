from __future__ import annotations

import contextlib
import platform
from importlib import import_module

import torch

from batchfit_probe.interfaces import Device, Framework, Job, SelfTest, Workload
from batchfit_probe.messages import DataInfo, DeviceInfo, Runtime
from batchfit_probe.project import Project
from batchfit_probe.pytorch.devices import KINDS, TorchDevice
from batchfit_probe.pytorch.self_test import TorchSelfTest
from batchfit_probe.pytorch.workload import TorchWorkload


class Torch(Framework):
    def preload(self, job: Job) -> None:
        if job.get("mode") == "train":
            import_module("torch._dynamo")  # the first optimizer would, in every fork
        if job and job["model"]["source"].startswith("torchvision:"):
            with contextlib.suppress(ModuleNotFoundError):  # reported when it is needed
                import_module("torchvision")

    def runtime(self) -> Runtime:
        return Runtime(
            "torch", torch.__version__, platform.python_version(), torch.get_num_threads()
        )

    def devices(self) -> list[DeviceInfo]:
        return [kind.describe(index) for kind in KINDS.values() for index in range(kind.count())]

    def open_device(self, kind: str) -> Device | None:
        for name, device in KINDS.items():
            is_wanted = kind in (name, "auto") or (kind == "gpu" and name != "cpu")
            if is_wanted and device.count():
                return device()
        return None

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        assert isinstance(device, TorchDevice)
        return TorchWorkload(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        assert isinstance(device, TorchDevice)
        return TorchSelfTest(device)


FRAMEWORK = Torch()
