"""The trial that tests how a setting trains."""

from __future__ import annotations

from typing import cast

from batchfit._search.bench import TestsTraining
from batchfit._search.schedule import TrialRunner
from batchfit_probe.protocol.messages import Failure


class TrainingTestRunner(TrialRunner):
    """A test that fails says so in its record, and never ends the job."""

    def run(self) -> None:
        assert self._record.training_test is not None
        test = self._record.training_test._replace(accumulation_steps=self._accumulation)
        bench, rate = cast(TestsTraining, self._bench), self._record.learning_rate
        try:
            with self._bench.until(self._end):
                for so_far in bench.test_training(self._point, rate, test):
                    self._update(training_test=so_far)
        except Failure as failure:
            failure.code = failure.code if failure.code == "code_changed" else None
            raise
