"""The stand-in GPU as a backend. Its memory accounting, workload and numerics check are the
product's own, the same that PyTorch on CUDA gets."""

import json
import os
import random
import sys
import time
import types
from importlib import import_module
from pathlib import Path

import numpy as np

import batchfit_probe
from batchfit_probe import extension
from batchfit_probe.backends.base import BuiltInFramework, ModelWorkload
from batchfit_probe.backends.check import NumericsCheck, is_random
from batchfit_probe.backends.steps import Steps
from batchfit_probe.data.base import GeneratedData
from batchfit_probe.numerics.precision import FP32
from stand_in_card.card import Card, Hardware
from stand_in_card.network import Costs, Network

# A JSON file with the fields of `Hardware`.
_FILE = Path(os.environ["STAND_IN_CARD_FILE"])
GPU = Card(Hardware(**json.loads(_FILE.read_text())), _FILE.with_suffix(".heat"))
_HOST_GENERATOR = random.Random()
_ROUNDING = {"fp32": 2**-24, "tf32": 2**-11, "fp16": 2**-11, "bf16": 2**-8}


def _discrete_gpu():
    """Without its package's `__init__`, which imports torch."""
    name = "batchfit_probe.backends.pytorch.devices"
    package = sys.modules[name] = types.ModuleType(name)
    package.__path__ = [str(Path(batchfit_probe.__path__[0], "backends/pytorch/devices"))]
    return import_module(f"{name}.discrete").DiscreteGpu


class Gpu(_discrete_gpu()):
    kind, api = "cuda", GPU

    @classmethod
    def count(cls):
        return 1

    @classmethod
    def dtypes(cls, index):
        newer = {"tf32": "native", "bf16": "native"} if GPU.hardware.has_bf16 else {}
        return {"fp32": "native", "fp16": "native", "bf16": "emulated"} | newer

    @classmethod
    def driver(cls, index):
        return "stand-in"


class StochasticDepth:
    training = True

    def __call__(self, values, generator):
        return values * [generator.random() < 0.5 for _ in values] if self.training else values


class Inference(Steps):
    mode = "infer"

    def __init__(self, model, context):
        super().__init__(model, context)
        self.network = Network(model, GPU, self.precision.name, self.trains)
        self.layer, self.weights, self.is_on_gpu = StochasticDepth(), np.linspace(1, 2, 16), True
        self.layer.training = self.trains

    def compute(self, batch):
        if self.is_on_gpu:
            self.network.step(batch.size, self.precision.name)
        self.result = self.weights

    def update(self):
        self.network.update()

    def evaluate(self, batch, loss_scale):
        self.compute(batch)
        values = self.layer(self.weights, GPU.generator if self.is_on_gpu else _HOST_GENERATOR)
        return {"outputs": values * (1 + _ROUNDING[self.precision.arithmetic])}

    def release(self):
        super().release()
        self.network.release()


class Training(Inference):
    mode, trains = "train", True


class Agreement(NumericsCheck):
    def evaluate(self, batch, loss_scale):
        workload = self._workload
        workload.steps.layer.training &= not is_random(workload.steps.layer)
        workload.seed(0)
        return workload.read(workload.steps.evaluate(workload.to_device(batch), loss_scale))

    def use_fp32(self, is_exact, on_cpu):
        self._workload.steps.precision, self._workload.steps.is_on_gpu = FP32, not on_cpu

    def disturb(self, rounding):
        self._workload.steps.weights = self._workload.steps.weights * (1 + rounding)


class Networks(extension.ModelSource):
    def build(self, dtype):
        return Costs(**self.args)


class GpuWorkload(ModelWorkload):
    model_class, step_classes, check_class = (Costs, "Costs"), (Training, Inference), Agreement

    def synthetic_data(self, source, model):
        return GeneratedData(lambda size: np.broadcast_to(np.float32(0), (size, 1)))

    def seed(self, seed):
        GPU.manual_seed(seed)
        _HOST_GENERATOR.seed(seed)

    def to_device(self, batch):
        memory = GPU.tensor(self.steps.model.activation_bytes(len(batch), "fp32") / 100)
        return types.SimpleNamespace(size=len(batch), memory=memory)

    def describe(self):
        return self._model_info([], [], [], self._host_batch)

    def _build_key(self, precision):
        return precision.weights

    def _tensors(self, value):
        GPU.synchronize()  # as reading any value does
        return [value]


class StandInGpu(BuiltInFramework):
    name, version = "standincard", "1.0"
    device_classes, workload_class = (Gpu,), GpuWorkload

    def preload(self, job):
        time.sleep(GPU.hardware.import_seconds)
