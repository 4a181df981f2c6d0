"""What a comparison of two reports is made of."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record

Finding = Literal["regressed", "unclear", "worse", "same", "better"]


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
    """`after` over `before`, less 1; where there is a `host_change`, without the part due to it."""
    host_change: float | None = None
    """By what share the processor itself was faster afterwards, if both jobs measured that."""
    interval: tuple[float, float] | None
    """The 95% interval of `change`; null where a report has too few runs for one."""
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
    """What changed between two reports. `Diff` adds the methods that show it."""

    regressed: bool
    """Whether a threshold was passed beyond the noise, or an answer was lost."""
    summary: str
    """The outcome in a sentence."""
    changes: list[Change]
    """Each figure that both reports have, for each device."""
    differences: list[Difference]
    """What else is not the same."""
    cautions: list[str]
    """What may make the comparison misleading."""
