"""A stand-in framework for tests: its steps sleep. With STAND_IN_CARD set it also has a stand-in
GPU of that name, which is slow to launch work and quick at doing it."""

import os
import time
from pathlib import Path

from batchfit_probe import extension

MIB = 2**20
_IMPORTED_BY = os.getpid()
# Milliseconds, except `memory`, in MiB a sample on the GPU.
COSTS = {"cpu_launch": 1, "cpu_sample": 1, "launch": 20, "sample": 0.05, "copy": 0, "memory": 1}
BACKEND = extension.Backend("stand_in:StandIn", "stand_in", "none")
CATALOGUE = extension.Catalogue("standin", "stand_in:Costs", tuple(COSTS))


class Costs(extension.ModelSource):
    def build(self, dtype):
        return COSTS | self.args


class Cpu(extension.HostCpu):
    @classmethod
    def describe(cls, index):
        total = super().describe(index).total_memory_bytes
        return extension.DeviceInfo(
            "cpu", "cpu", "Stand-in CPU", total, None, {"fp32": "native"}, shares_host_memory=True
        )


class Card(Cpu):
    kind, used = "cuda", 0

    @classmethod
    def count(cls):
        return int(os.environ.get("STAND_IN_CARDS", 1)) if os.environ.get("STAND_IN_CARD") else 0

    @classmethod
    def describe(cls, index):
        name, size = os.environ["STAND_IN_CARD"], 16384 * MIB
        return extension.DeviceInfo(
            f"cuda:{index}", "cuda", name, size, size, {"fp32": "native"}, uuid="1"
        )

    def peak_bytes(self):
        return 500 * MIB + self.used


class Sleeper(extension.Workload):
    def __init__(self, job, project, device):
        self.costs, self.device = extension.open_model(job, project).build(None), device
        self.prefix = "cpu_" if device.kind == "cpu" else ""
        if says := self.costs.get("says"):
            print(says)
        if raises := self.costs.get("raises"):
            raise RuntimeError(raises)

    def prepare(self, batch_size, dtype, accumulating):
        self.size, self.device.used = batch_size, int(batch_size * self.costs["memory"] * MIB)

    def load_typical_batch(self):
        return self.size

    def compute(self):
        if file := self.costs.get("log_file"):
            with Path(file).open("a") as log:
                print(os.getpid(), self.costs.get("label"), file=log)
        launch, sample = (self.costs[self.prefix + name] for name in ("launch", "sample"))
        time.sleep((launch + sample * self.size) / 1000)

    def host_batch(self, batch_size):
        return batch_size

    def put(self, batch):
        time.sleep(self.costs["copy"] * batch / 1000)
        return batch

    def overlapped_step(self, batch):
        copy, compute = (
            self.costs["copy"] * batch,
            self.costs["launch"] + self.costs["sample"] * batch,
        )
        return lambda: time.sleep(max(copy, compute) / 1000)

    def describe(self):
        return extension.ModelInfo("stand_in.Sleeper", 0, 0, [[self.size]], False)


class StandIn(extension.Framework):
    def runtime(self):
        return extension.Runtime("standin", "1.0", "3", 1)

    def device_kinds(self):
        if os.environ.get("STAND_IN_STARTS_ON_IMPORT") and os.getpid() != _IMPORTED_BY:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")
        return {"cuda": Card, "cpu": Cpu}

    def workload(self, job, project, device, known):
        return Sleeper(job, project, device)


def costs(**values):
    """As a `python:` factory, which may take any arguments over REST."""
    return COSTS | values
