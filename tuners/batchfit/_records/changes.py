"""What a comparison of two versions is made of."""

from __future__ import annotations

from typing import Literal

from pydantic import computed_field

from batchfit._records.base import Record

Finding = Literal["regressed", "unclear", "worse", "same", "better"]
Outcome = Literal["passed", "regressed", "undecided"]


class Change(Record):
    """One figure, before and after."""

    figure: str
    """`samples_per_second`, `end_to_end_samples_per_second`, `peak_memory_bytes`,
    `latency_p50_ms` or `latency_p95_ms`."""
    device: str
    """The device that it was measured on afterwards."""
    batch_size: int | None = None
    """Where it was compared, if that is not at the two answers."""
    before: float
    """In the unit that `figure` names."""
    after: float
    """In the same unit."""
    change: float
    """`after` over `before`, less 1."""
    interval: tuple[float, float] | None
    """The 95% interval of `change`; null where there are too few runs for one."""
    threshold: float | None
    """By what share it may worsen; null if it is not checked."""
    finding: Finding
    """`regressed`: the whole interval is past the threshold. `unclear`: only a part of it is.
    Otherwise `worse` or `better`, or `same` if the interval includes no change."""


class Difference(Record):
    """Something beside the figures that is not the same in two reports."""

    kind: Literal["setting", "descriptor", "code", "machine"]
    """What it is a part of."""
    key: str
    """A descriptor's key, a file, or a property of the model or the machine."""
    before: str
    """In words."""
    after: str
    """In words."""


class DiffRecord(Record):
    """What changed between two versions. `Diff` adds the methods that show it."""

    verdict: Outcome
    """`passed`; `regressed`, if a threshold was passed beyond the noise or the later side does not
    run; or `undecided`, if that could not be told."""
    summary: str
    """The outcome in a sentence."""
    changes: list[Change]
    """Each figure that both sides have, for each device."""
    differences: list[Difference]
    """What else is not the same."""
    cautions: list[str]
    """What may make the comparison misleading, or why a side does not run."""
    rounds: int | None = None
    """For `check`: how many pairs of processes were timed."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def regressed(self) -> bool:
        """False also where the verdict is `undecided`, so a test should assert `passed`."""
        return self.verdict == "regressed"

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether every checked figure was judged, and is within its threshold."""
        return self.verdict == "passed"
