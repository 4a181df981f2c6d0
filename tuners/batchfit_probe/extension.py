"""What another package needs to add a framework or a model source; see docs/extending.md.

This is the one public module of `batchfit_probe`.
"""

from batchfit_probe.host_device import HostCpu
from batchfit_probe.interfaces import Device, Framework, Job, SelfTest, Workload
from batchfit_probe.messages import (
    DataInfo,
    DeviceInfo,
    Failure,
    LoaderSettings,
    ModelInfo,
    Note,
    Runtime,
)
from batchfit_probe.models import ModelSource, open_model
from batchfit_probe.project import Project
from batchfit_probe.registry import Backend, Catalogue

__all__ = [
    "Backend",
    "Catalogue",
    "DataInfo",
    "Device",
    "DeviceInfo",
    "Failure",
    "Framework",
    "HostCpu",
    "Job",
    "LoaderSettings",
    "ModelInfo",
    "ModelSource",
    "Note",
    "Project",
    "Runtime",
    "SelfTest",
    "Workload",
    "open_model",
]
