"""Real probes of each framework, forked from one import so that many cases cost little."""

import contextlib
from dataclasses import dataclass

import pytest

from batchfit import Spec
from batchfit._process.benches.steps import StepBench
from batchfit._process.clock import JobClock
from batchfit._process.host import available_memory
from batchfit._search.bench import Point
from quick_jobs import SharedLauncher
from support import OLDEST_TENSORFLOW, REPOSITORY

CONTRACT = REPOSITORY / "tests/projects/contract"
# What each probe would import for itself.
_LATE_IMPORTS = {"tvm": ["networkx", "torch.export._trace"]}


@dataclass(frozen=True)
class Backend:
    framework: str
    interpreter: str | None = None
    # The narrowest dtype that its CPU device has.
    half: str = "bf16"
    # What it has none of, by design.
    lacks: tuple[str, ...] = ()

    def source(self, name):
        return f"python:{self.framework}_models.py:{name}"

    def descriptor(self, model="Net", args=None, described=None, **keys):
        source = model if ":" in model else self.source(model)
        return {
            "model": described or {"source": source, "args": args or {}},
            "dataset": {"inputs": [{"shape": [8]}], "classes": 4},
            "device": "cpu",
            "root": str(CONTRACT),
            "interpreter": self.interpreter,
            **({"runtime": "tvm", "mode": "infer"} if self.framework == "tvm" else {}),
            **keys,
        }


def case(name, backend, *marks):
    return pytest.param(backend, id=name, marks=[pytest.mark.xdist_group(name), *marks])


TORCH = case("torch", Backend("torch"))
TENSORFLOW = case("tensorflow", Backend("tensorflow"), pytest.mark.long)
OLDEST = case("tensorflow-2.12", Backend("tensorflow", OLDEST_TENSORFLOW), pytest.mark.long)
MINDSPORE = case(
    "mindspore",
    Backend("mindspore", None, "fp16", ("bf16", "fp64", "dtype check")),
    pytest.mark.long,
)
# A compiled graph calls no Python while it runs, and is compiled for one shape.
_NOT_IN_TVM = ("train", "bf16", "fp64", "python in steps", "compile", "dtype check")
_NOT_IN_TVM += ("fp16-true", "half arithmetic")
TVM = case("tvm", Backend("tvm", None, "fp16", _NOT_IN_TVM), pytest.mark.long)


class Probes:
    def __init__(self, backend, launcher):
        self.backend, self.launcher, self.bench = backend, launcher, None

    def open(self, *arguments, **keys):
        self.close()
        spec = Spec.load(self.backend.descriptor(*arguments, **keys))
        self.launcher.job = spec.model_dump(mode="json") | {"preload": self.launcher.job["preload"]}
        self.bench = StepBench(self.launcher, "cpu", JobClock(spec.limits.time))
        self.bench.open(available_memory(), spec.limits.memory)
        self.bench.load()
        return self.bench

    def require(self, *features):
        if missing := set(features) & set(self.backend.lacks):
            pytest.skip(f"{self.backend.framework} has no {', '.join(missing)}")

    def warm(self, size=4, dtype="fp32", accumulation=1):
        return self.bench.warm_up(Point(size, dtype), accumulation, "search")

    def close(self):
        if self.bench:
            self.bench.close()


@contextlib.contextmanager
def probing(backend, model="Net", preload=()):
    job = Spec.load(backend.descriptor(model)).model_dump(mode="json")
    job["preload"] = _LATE_IMPORTS.get(backend.framework, []) + list(preload)
    with (
        SharedLauncher(backend.framework, job, "cpu", backend.interpreter) as launcher,
        contextlib.closing(Probes(backend, launcher)) as probes,
    ):
        yield probes
