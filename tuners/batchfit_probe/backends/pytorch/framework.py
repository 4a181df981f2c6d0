"""PyTorch, as a framework of the probe."""

from __future__ import annotations

from importlib import import_module

import torch

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.pytorch.devices import KINDS
from batchfit_probe.backends.pytorch.generation.workload import GenerationWorkload
from batchfit_probe.backends.pytorch.self_test import TorchSelfTest
from batchfit_probe.backends.pytorch.trainers.workload import TrainerWorkload
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.interfaces import Device, Workload
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job, is_trainer, trains
from batchfit_probe.protocol.messages import DataInfo, GpuSupport

_WORKLOAD_OF_MODE: dict[str, type[TorchWorkload]] = {"generate": GenerationWorkload}


class Torch(BuiltInFramework):
    """PyTorch's parts."""

    name, version = "torch", torch.__version__
    device_classes, workload_class, self_test_class = KINDS, TorchWorkload, TorchSelfTest

    def preload(self, job: Job) -> None:
        if (job.get("live") or {}).get("cudnn_benchmark"):
            torch.backends.cudnn.benchmark = True
        if trains(job) or job.get("compile") or job.get("options"):
            import_module("torch._dynamo")  # the first optimizer would, in every fork

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        kind = TrainerWorkload if is_trainer(job["model"]["source"]) else TorchWorkload
        return _WORKLOAD_OF_MODE.get(job["mode"], kind)(job, project, device, known)

    def threads(self) -> int:
        return torch.get_num_threads()

    def _gpu_support(self) -> GpuSupport:
        builds = {
            "cuda": torch.version.cuda,
            "rocm": torch.version.hip,
            "xpu": getattr(torch.version, "xpu", None),
            "mps": torch.backends.mps.is_built(),
        }
        # In older releases `get_arch_list` is empty without a usable GPU.
        flags = getattr(torch._C, "_cuda_getArchFlags", str)() if torch.version.cuda else None
        return GpuSupport(
            [kind for kind, is_built in builds.items() if is_built],
            cuda=torch.version.cuda,
            architectures=(flags or "").split(),
            complaint=_complaint() if torch.version.cuda or torch.version.hip else None,
        )


def _complaint() -> str | None:
    """`is_available` keeps the cause to itself."""
    try:
        if not torch.cuda.is_available():
            torch.cuda.init()
    except Exception as error:
        return str(error).strip().partition("\n")[0][:300]
    return None
