"""Adds NumPy as a framework, and `dense:WIDTH` as a source of models for it."""

import platform

import numpy

from batchfit_probe import extension

BACKEND = extension.Backend("batchfit_numpy:NumPy", package="batchfit_numpy", extra="numpy")
DENSE = extension.Catalogue("numpy", "batchfit_numpy:Dense", safe_args=("layers",))


class Dense(extension.ModelSource):
    def build(self, dtype):
        shape = (self.args.get("layers", 2), int(self.name), int(self.name))
        return numpy.random.default_rng(0).normal(0, 0.05, shape).astype(dtype)


class Cpu(extension.HostCpu):
    @classmethod
    def dtypes(cls):
        return {"fp32": "native"}


class Inference(extension.Workload):
    def __init__(self, job, project):
        if job["mode"] != "infer":
            raise extension.Failure("error", "NumPy cannot train; use mode: infer", "unsupported")
        self.weights = extension.open_model(job, project).build("float32")

    def prepare(self, batch_size, dtype, accumulating):
        self.batch = numpy.ones((batch_size, self.weights.shape[1]), "float32")

    def load_typical_batch(self):
        return len(self.batch)

    def compute(self):
        values = self.batch
        for layer in self.weights:
            values = numpy.maximum(values @ layer, 0)

    def describe(self):
        return extension.ModelInfo("Dense", self.weights.size, 0, [list(self.batch.shape)], False)


class NumPy(extension.Framework):
    def runtime(self):
        return extension.Runtime("numpy", numpy.__version__, platform.python_version(), threads=1)

    def device_kinds(self):
        return {"cpu": Cpu}

    def workload(self, job, project, device, known):
        return Inference(job, project)
