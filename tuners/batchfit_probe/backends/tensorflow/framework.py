"""TensorFlow, as a framework of the probe."""

from __future__ import annotations

import os
from importlib import import_module

from batchfit_probe.backends.base import BuiltInFramework
from batchfit_probe.backends.tensorflow.plugin import explaining_plugin_errors
from batchfit_probe.protocol.job import Job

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
