"""Real training in a script's own loop, from weights that are the same in every start."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.settings.base import LEARNING_RATE
from batchfit._records.base import LARGEST_NUMBER
from batchfit._records.same_result import LossAfter, TrainingTest
from batchfit._search.bench import Point
from batchfit._search.same_result.policy import SAME_RESULT
from batchfit_probe.loops.counting import Counting
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.protocol.race_messages import FirstLoss
from batchfit_probe.serving.loop_session import LoopSession


class ScriptTraining:
    """For a race and for a test of training alike."""

    def __init__(self, script: ScriptLauncher, runs: ScriptRuns, seed: int) -> None:
        self._script, self._runs, self._seed = script, runs, seed

    def begin(
        self,
        point: Point,
        accumulation: int,
        rate: float | None,
        later_seed: int,
        samples: int,
        counting: Counting,
    ) -> FirstLoss:
        """Starts the script, and runs it for `samples` that update nothing."""
        launch = self._script.as_it_trains(point, accumulation, rate)
        self._runs.start(replace(launch, seeds=[self._seed, later_seed]))
        first = self._runs.call(LoopSession.first_loss, samples, counting)
        if not abs(first.loss) < LARGEST_NUMBER:
            raise Failure("numerics", "the loss is not a number before any training")
        return first

    def test(
        self,
        point: Point,
        rate: float | None,
        test: TrainingTest,
        counting: Counting,
        own_size: int,
    ) -> Iterator[TrainingTest]:
        seed = (self._seed + 1 + test.repeat) % 2**32
        steps, samples = test.accumulation_steps, test.start_samples
        first = self.begin(point, steps, rate, seed, samples, counting)
        own = self._runs.call(LoopSession.own_optimizer)
        if own.are_opposed and test.planned_samples:
            raise Failure("unsupported", "it trains on several losses, which may oppose each other")
        test = test._replace(
            optimizer=own.name,
            own_learning_rate=self._script.learning_rate
            if LEARNING_RATE in self._script.settings
            else None,
            start_loss=first.loss,
            start_loss_error=first.error,
            gradient=tuple(first.gradient) if not test.planned_samples else (),
        )
        yield test
        done = 0
        for stretch in range(1, SAME_RESULT.stretches + 1) if test.planned_samples else ():
            wanted = test.planned_samples * stretch // SAME_RESULT.stretches - done
            if (trained := self._runs.call(LoopSession.train_for, wanted)) is None:
                raise Failure("unsupported", "the script ended before the test did")
            samples, loss = trained
            if not abs(loss) < LARGEST_NUMBER:
                raise Failure("numerics", "the loss became no number")
            done += samples
            yield (test := test._replace(points=(*test.points, LossAfter(samples=done, loss=loss))))
        if test.judging_samples:
            # The script may not take batches of another size than its flag's.
            with contextlib.suppress(Failure):
                found = self._runs.call(LoopSession.loss_at_size, own_size, test.judging_samples)
                yield test._replace(judged_loss=found)
