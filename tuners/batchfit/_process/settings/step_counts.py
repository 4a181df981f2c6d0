"""The settings that count steps, which must follow the effective batch."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from batchfit._process.settings.base import Setting
from batchfit._process.settings.finding import precedence
from batchfit._process.settings.literals import Literal
from batchfit._records.whole_run import CountUnit
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.loops.counting import FEW_UPDATES
from batchfit_probe.scripts import flags as by_name


class StepSettings(NamedTuple):
    """By their references."""

    units: dict[str, CountUnit]
    # The name of the one among them that ends the run, or each epoch.
    total: str | None
    # The program's own lines that act at a number of steps which no setting holds.
    limits: dict[str, int]


def find(
    places: Sequence[Setting], seen: Sequence[StepCount], saving: Collection[str | None] = ()
) -> StepSettings:
    """A place counts steps if the program compared its steps with that value, and its name agrees.
    A schedule often uses its value in arithmetic alone, so there a clear name is enough.
    Where nothing tells which of two definitions of that name is used, both follow.
    `saving` are the lines of intervals that decide which weights the run leaves behind."""
    units: dict[str, CountUnit] = {}
    explained: set[StepCount] = set()
    total = None
    ranks: dict[str, tuple[int, int]] = {}
    epochs = max((int(own.value or 0) for own in by_name.lengths_in_epochs(places)), default=0)
    for place in sorted(filter(by_name.count_of, places), key=lambda own: _rank(own, seen)):
        name, matches = by_name.own_name(place), _matches(place, seen)
        rank, is_total = _rank(place, seen), by_name.names_total_steps(place)
        if _is_loop_bound(place):
            is_long = (by_name.count_of(place) or 0) > FEW_UPDATES
            matches = [c for c in matches if _stands_at(place, c) and is_long]
        elif name in ranks and (is_total or ranks[name] != rank):
            continue  # a default that something else overrides
        ends = [count for count in matches if count.role != "every"]
        explained.update(matches if place.is_argument else ())
        if ends and is_total:
            total, matches = name, ends
        elif not (
            by_name.names_schedule(place, in_steps=not ends)
            or (by_name.names_interval(place) and len(ends) < len(matches))
        ):
            continue
        if not matches and int(place.value or 0) <= epochs and "warm" not in name:
            continue  # `lr_decay_step` often counts epochs
        ranks[name] = rank
        explained.update(matches)
        units[place.reference] = cast(CountUnit, matches[0].unit if matches else "updates")
    late = (c for c in seen if (c.role == "at" or c.where in saving) and c.value > FEW_UPDATES)
    limits = {count.where: count.value for count in late if count.where and count not in explained}
    return StepSettings(units, total, limits)


def scaled(value: int, before: int, after: int) -> int:
    """The count that covers the same samples, where a step held `before` and now holds `after`."""
    return max(1, round(value * before / after))


def _matches(place: Setting, seen: Sequence[StepCount]) -> list[StepCount]:
    value = by_name.count_of(place) or 0
    return [count for count in seen if abs(count.value - value) <= (count.role != "every")]


def _rank(place: Setting, seen: Sequence[StepCount]) -> tuple[int, int]:
    """Lowest for the one in use, among the places of one name."""
    is_compared = any(count.role != "every" for count in _matches(place, seen))
    return 0 if place.is_argument else 2 - is_compared, precedence(place)


def _is_loop_bound(place: Setting) -> bool:
    """As in `for step in range(5000)`, where only the loop names the number."""
    if not isinstance(place, Literal) or place.meaning != "steps":
        return False
    return place.file.lines[place.line - 1].lstrip().startswith("for ")


def _stands_at(place: Setting, count: StepCount) -> bool:
    return isinstance(place, Literal) and count.where == f"{place.file.name}:{place.line}"
