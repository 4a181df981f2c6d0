"""The pieces that a report is shown in: labelled figures, and lines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from batchfit._units import format_duration, format_rate


@dataclass(frozen=True)
class Fact:
    """A labelled figure, whose value is None if it was not measured."""

    label: str
    value: str | None
    note: str | None = None
    share_of_step: float | None = None
    in_summary: bool = False
    # Whether a page shows it ahead of the patch and the losses.
    leads: bool = False

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.value, self.note)))


class Line(NamedTuple):
    """Text, and its style on a terminal."""

    text: str
    style: str = ""


def gain_fact(
    label: str, ratio: float | None, interval: tuple[float, float] | None, note: str = ""
) -> Fact:
    times = "{:.2f}x".format
    bounds = interval and "between {} and {}".format(*map(times, interval))
    return Fact(label, shown(ratio, times), ", ".join(filter(None, (bounds, note))))


def shown(
    value: float | None, show: Callable[[float], str] = format_rate, form: str = "{}"
) -> str | None:
    return None if value is None else form.format(show(value))


def as_seconds(value: float) -> str:
    return format_duration(value) if value >= 1 else f"{format_rate(1000 * value)} ms"


def as_milliseconds(value: float) -> str:
    return as_seconds(value / 1000)


def as_percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"
