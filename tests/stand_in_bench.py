"""A stand-in for a probe: chosen curves on a virtual clock."""

import contextlib
import math
import random

from batchfit import Spec
from batchfit._analysis.conclusion import recommend
from batchfit._analysis.warnings import Findings, warnings_for
from batchfit._search.bench import Abilities, Remarks, Stop
from batchfit._search.loop import Search
from batchfit._search.question import Question
from batchfit_probe.protocol.messages import Block, DataInfo, Failure, Feed, WarmUp

GIB = 2**30


def saturating(size, dtype):
    return 0.02 + 0.001 * size


class StandInBench:
    def __init__(
        self,
        seconds=saturating,
        memory=lambda size, dtype: GIB + size * 2**23,
        noise=0.0,
        drift=0.0,
        drift_seconds=5.0,
        slowdown=lambda clock: 1.0,
        fails=lambda size, dtype: None,
        seed=0,
        reading=None,
        set_up=0.05,
        held=lambda steps: None,
    ):
        """`reading` is what a loader takes for each sample, `set_up` a trial's fixed cost."""
        self.reading, self.set_up, self.held = reading, set_up, held
        self.seconds, self.memory, self.fails, self.slowdown = seconds, memory, fails, slowdown
        self.noise, self.drift, self.random = noise, drift, random.Random(seed)
        self.budget, self.time_limit, self.clock = 8 * GIB, math.inf, 3.0
        self.level, self.drift_seconds = self.random.gauss(0, drift), drift_seconds

    def elapsed(self):
        return self.clock

    @contextlib.contextmanager
    def until(self, deadline):
        limit, self.time_limit = self.time_limit, min(self.time_limit, deadline)
        try:
            yield
        finally:
            self.time_limit = limit

    def take_remarks(self):
        return Remarks()

    def reserved_bytes(self):
        return None

    def feed(self, settings, seconds):
        size, step = self.point.batch_size, self.seconds(*self.point[:2])
        steps = math.ceil(seconds / (step + self.reading * size))
        waited = steps * size * self.reading
        self.spend(waited)
        return Feed(steps, steps * size, self.run(steps).seconds + waited, waited, 1)

    def warm_up(self, point, accumulation, purpose):
        self.point, self.steps = point, 0
        self.spend(self.set_up + 3 * (purpose == "confirm"))
        first = self.run(1)
        return WarmUp(first.seconds, first.peak_memory_bytes)

    def run(self, steps):
        if status := self.fails(*self.point[:2]):
            raise Failure(status, "made to fail")
        if (peak := int(self.memory(*self.point[:2]))) > self.budget:
            raise Failure("oom", "out of memory")
        seconds = steps * self.seconds(*self.point[:2]) * self.slowdown(self.clock)
        kept = math.exp(-seconds / self.drift_seconds)
        self.level = kept * self.level + self.random.gauss(0, self.drift * math.sqrt(1 - kept**2))
        seconds *= math.exp(self.level + self.random.gauss(0, self.noise / math.sqrt(steps)))
        self.spend(seconds)
        self.steps += steps
        held = self.held(self.steps)
        return Block(steps, steps * self.point.batch_size, seconds, peak, held)

    def spend(self, seconds):
        if self.clock + seconds > self.time_limit:
            self.clock = max(self.clock, self.time_limit)
            raise Stop("time_limit")
        self.clock += seconds

    def calls(self, count):
        return [self.run(1).seconds for _ in range(count)]

    def check(self, point, reference_size):
        self.warm_up(point, 1, "search")


class Result:
    """A whole search on a stand-in bench."""

    def __init__(
        self, bench, dtypes=("fp32",), emulated=(), earlier=(), place=None, rest=None, **keys
    ):
        self.spec = spec = Spec.load({"model": "torchvision:stand_in", **keys})
        bench.time_limit = spec.limits.time
        question = Question.resolve(
            spec,
            dtypes,
            memory_budget=bench.budget,
            emulated=frozenset(emulated),
            place=place,
            abilities=Abilities(
                fresh_start_seconds=3.0,
                times_loader=bool(bench.reading),
                generates=spec.mode == "generate",
                runs_to_end=hasattr(bench, "run_to_end"),
                **getattr(bench, "abilities", {}),
            ),
            **rest or {},
        )
        search = Search(bench, question, earlier=earlier)
        self.outcome = search.confirm(search.explore())
        self.trials = list(self.outcome.history.trials)
        self.best = recommend(self.outcome) if self.outcome.answer else None
        findings = Findings(spec, self.outcome, self.best, None, DataInfo(), [], None)
        self.warnings = {warning.code: warning.message for warning in warnings_for(findings)}
