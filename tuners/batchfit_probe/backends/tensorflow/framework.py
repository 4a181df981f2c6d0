"""TensorFlow, as a framework of the probe."""

from __future__ import annotations

import os
from importlib import import_module

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.tensorflow.plugin import explaining_plugin_errors, is_installed
from batchfit_probe.devices.gpu_driver import missing_libraries
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import GpuSupport

with explaining_plugin_errors():
    import tensorflow as tf

from batchfit_probe.backends.tensorflow.devices import KINDS
from batchfit_probe.backends.tensorflow.self_test import TensorFlowSelfTest
from batchfit_probe.backends.tensorflow.workload import KerasWorkload


class TensorFlow(BuiltInFramework):
    """TensorFlow's parts."""

    name, version = "tensorflow", tf.__version__
    device_classes, workload_class, self_test_class = KINDS, KerasWorkload, TensorFlowSelfTest

    def preload(self, job: Job) -> None:
        import_module("keras")

    def threads(self) -> int:
        chosen = tf.config.threading.get_intra_op_parallelism_threads()
        return chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS", 0)) or super().threads()

    def _gpu_support(self) -> GpuSupport:
        build = tf.sysconfig.get_build_info()
        kinds = [kind for kind in ("cuda", "rocm") if build.get(f"is_{kind}_build")]
        if "cuda" not in kinds:
            return GpuSupport(kinds + (["metal"] if is_installed() else []))
        # Newer builds do not say; every one from 2.15 on is for CUDA 12.
        cuda = str(build.get("cuda_version", "12"))
        major = cuda.partition(".")[0]
        cudart = "libcudart.so." + ("11.0" if major == "11" else major)
        needed = (cudart, f"libcublas.so.{major}", f"libcudnn.so.{build.get('cudnn_version', 9)}")
        return GpuSupport(kinds, cuda=cuda, missing_libraries=missing_libraries(needed))
