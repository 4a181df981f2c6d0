"""What another package needs to add a framework or a model source; see docs/contributing.md.

This is the one public module of `batchfit_probe`.
"""

from batchfit_probe.devices.host_device import HostCpu
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.project.models import ModelSource, open_model
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    DataInfo,
    DeviceInfo,
    Failure,
    LoaderSettings,
    ModelInfo,
    Note,
    Runtime,
)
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
