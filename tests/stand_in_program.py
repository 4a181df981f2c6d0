"""A stand-in for a user's whole training, with known losses, memory and length."""

import math
from dataclasses import dataclass, field

from batchfit._analysis.whole_run import with_whole_run
from batchfit._records.same_result import LossAfter
from batchfit._records.whole_run import WholeRun
from batchfit._search.bench import Recipe, RunToEnd
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit_probe.protocol.messages import Failure
from stand_in_bench import Result, StandInBench

OWN, RATE = 16, 0.01


@dataclass
class Program:
    """With its rate scaled in proportion it learns alike up to `critical`, and less beyond."""

    critical: int = 128
    accumulation: int = 1
    can_accumulate: bool = False
    has_rate_flag: bool = True
    # The samples after which the loss begins to fall.
    plateau: float = 0
    # By a batch's size: the factor on the loss, and the memory that the run needs later.
    loss_scale: object = lambda size: 1.0
    later_memory: object = lambda size: 0
    # False where even the first steps' peak held the later one.
    shows_early: bool = True
    # Those of further optimizers, which no setting reaches.
    later_rates: tuple = ()
    couples_samples: bool = False
    can_split_batches: bool = False
    # The samples of the run, by its effective batch.
    samples: object = lambda effective: 400_000
    whole_run: dict = field(default_factory=lambda: {"bound": "epochs"})
    # By a batch's size: more of its whole run, and whether its training raises an error.
    at_size: object = lambda size: {}
    fails_at: object = lambda size: False


class StandInProgram(StandInBench):
    def __init__(self, program, **keys):
        super().__init__(lambda size, dtype: 0.002 + 0.00001 * size, **keys)
        self.program, self.tests = program, []

    def run_to_end(self, point, accumulation, learning_rate, seconds):
        self.spend(2)
        size = point.batch_size
        peak = max(self.memory(size, point.dtype), self.program.later_memory(size))
        if peak > self.budget:
            raise Failure("oom", "out of memory")
        samples = self.program.samples(size * accumulation)
        known = {"covers": ["start", "training", "end"], **self.program.whole_run}
        known |= self.program.at_size(size)
        known["learning_rates"] = [learning_rate or RATE, *self.program.later_rates]
        known["later_bytes"] = (peak - self.memory(size, point.dtype)) * self.program.shows_early
        return RunToEnd(WholeRun(total_samples=samples, other_seconds=2, **known), peak)

    def test_training(self, point, learning_rate, test):
        program, size = self.program, point.batch_size
        self.tests.append((size, learning_rate, test.planned_samples))
        self.spend(1 + test.planned_samples / size * self.seconds(size, point.dtype))
        scale = program.loss_scale(size)
        test = test._replace(
            optimizer="SGD",
            own_learning_rate=RATE if program.has_rate_flag else None,
            start_loss=2 * scale,
            gradient=(1.0, size if program.couples_samples else 1.0),
        )
        yield test
        if program.fails_at(size):
            raise Failure("error", "RuntimeError: a short batch")
        effective, own = size * test.accumulation_steps, OWN * program.accumulation
        pace = (
            (learning_rate or RATE) / RATE * own / effective * min(1, program.critical / effective)
        )
        for stretch in range(1, SAME_RESULT.stretches + 1) if test.planned_samples else ():
            samples = test.planned_samples * stretch // SAME_RESULT.stretches
            loss = 0.3 + 1.7 / math.sqrt(1 + pace * max(0, samples - program.plateau) / 3000)
            point = LossAfter(samples=samples, loss=scale * loss * (1 + 0.002 * test.repeat))
            yield (test := test._replace(points=(*test.points, point)))
        if test.judging_samples and program.can_split_batches:
            yield test._replace(judged_loss=program.loss_scale(OWN) * loss)


def tune(program=None, objective="training_time", earlier=(), bench=None, **keys):
    program = program or Program()
    bench = bench or StandInProgram(program)
    recipe = Recipe(program.accumulation, program.can_accumulate)
    keys = {"model": "script:train.py", "baseline": {"batch_size": OWN}, **keys}
    own = {"recipe": recipe} if objective == "training_time" else {}
    dtypes = keys.pop("dtypes", ["as-is"])
    result = Result(bench, dtypes, earlier=earlier, rest=own, objective=objective, **keys)
    result.bench = bench
    result.best = result.best and with_whole_run(result.best, result.outcome.history)
    return result
