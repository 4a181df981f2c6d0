"""The parts of a report's display that differ by the kind of job."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

from batchfit._records.environment import Step
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render.facts import Fact, Line, gain_fact


class View:
    """As they are for a job that is judged by its samples a second."""

    # The snippets that can apply its answer.
    targets: ClassVar[tuple[str, ...]] = ("torch", "lightning", "transformers", "keras")
    # What it adds to each trial's row of a CSV file.
    columns: ClassVar[tuple[str, ...]] = ()

    def setting_facts(self, best: Recommendation) -> Iterator[Fact]:
        """What follows the answer's batch size."""
        yield from ()

    def speed_facts(self, best: Recommendation) -> Iterator[Fact]:
        """What follows its samples a second."""
        if not best.baseline or (best.run_seconds or 0) > (best.baseline.run_seconds or math.inf):
            return  # a longer run is no gain
        over = f"over batch size {best.baseline.batch_size}"
        if best.end_to_end_speedup is None:
            yield gain_fact("Gain", best.speedup, best.speedup_interval, over)
        else:
            gain = best.end_to_end_speedup, best.end_to_end_speedup_interval
            yield gain_fact("Gain", *gain, f"end to end, {over}")

    def step_facts(self, step: Step) -> Iterator[Fact]:
        """What it adds to the description of a step."""
        yield from ()

    def sections(self, best: Recommendation) -> dict[str, Iterator[Fact]]:
        """Those that follow the answer's."""
        return {}

    def table(self, best: Recommendation, most: int | None) -> list[Line] | None:
        """What a terminal shows in place of the chart of throughput."""
        return None

    def loss_chart(
        self, trials: Sequence[Trial], best: Recommendation | None
    ) -> dict[str, object] | None:
        """What a page draws beside that chart."""
        return None

    def progress(self, trials: Sequence[Trial]) -> str | None:
        """What a running job is doing, unless it is measuring sizes."""
        return None

    def cells(self, trial: Trial) -> tuple[float | None, ...]:
        """For `columns`."""
        return ()

    def answer_cells(self, trial: Trial, best: Recommendation | None) -> dict[str, object]:
        """Further columns, which only the answer's own rows fill."""
        return {}

    def torch_targets(self, report: ReportRecord) -> list[str]:
        """The snippets that suit the report's PyTorch model, the likeliest first."""
        if report.spec.model.source.startswith("hf:"):
            return ["transformers", "torch", "lightning"]
        return ["torch", "lightning", "transformers"]
