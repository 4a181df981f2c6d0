from __future__ import annotations

import os
import platform
from importlib import import_module

from batchfit_probe.backends.tensorflow.plugin import explaining_plugin_errors
from batchfit_probe.devices.host_device import usable_cores
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, Runtime

with explaining_plugin_errors():
    import tensorflow as tf

from batchfit_probe.backends.tensorflow.devices import KINDS, TensorFlowDevice
from batchfit_probe.backends.tensorflow.self_test import TensorFlowSelfTest
from batchfit_probe.backends.tensorflow.workload import KerasWorkload


class TensorFlow(Framework):
    def preload(self, job: Job) -> None:
        import_module("keras")

    def runtime(self) -> Runtime:
        chosen = tf.config.threading.get_intra_op_parallelism_threads()
        threads = chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or usable_cores()
        return Runtime("tensorflow", tf.__version__, platform.python_version(), threads)

    def device_kinds(self) -> dict[str, type[TensorFlowDevice]]:
        return KINDS

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        assert isinstance(device, TensorFlowDevice)
        return KerasWorkload(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        assert isinstance(device, TensorFlowDevice)
        return TensorFlowSelfTest(device)
