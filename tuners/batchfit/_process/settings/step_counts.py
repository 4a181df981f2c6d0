"""The flags that count steps, which must follow the effective batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from batchfit._records.whole_run import CountUnit
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.loops.counting import FEW_UPDATES
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import Flag


class StepFlags(NamedTuple):
    """By the flags' names."""

    units: dict[str, CountUnit]
    # The one among them that ends the run, or each epoch.
    total: str | None
    # The program's own lines that act at a number of steps which no flag holds.
    limits: dict[str, int]


def find(flags: Sequence[Flag], seen: Sequence[StepCount]) -> StepFlags:
    """A flag counts steps if the program compared its steps with that value, and its name agrees.
    A schedule often uses its flag in arithmetic alone, so there a clear name is enough."""
    units: dict[str, CountUnit] = {}
    total, explained = None, set()
    for flag in flags:
        if not isinstance(flag.value, int) or flag.value < 1:
            continue
        matches = [c for c in seen if abs(c.value - flag.value) <= (c.role != "every")]
        ends = [count for count in matches if count.role != "every"]
        explained.update(matches)
        if ends and by_name.names_total_steps(flag):
            total, matches = flag.name, ends
        elif not (
            by_name.names_schedule(flag, in_steps=not ends)
            or (by_name.names_interval(flag) and len(ends) < len(matches))
        ):
            continue
        units[flag.name] = cast(CountUnit, matches[0].unit if matches else "updates")
    late = (count for count in seen if count.role == "at" and count.value > FEW_UPDATES)
    limits = {count.where: count.value for count in late if count.where and count not in explained}
    return StepFlags(units, total, limits)


def scaled(value: int, before: int, after: int) -> int:
    """The count that covers the same samples, where a step held `before` and now holds `after`."""
    return max(1, round(value * before / after))
