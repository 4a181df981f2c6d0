"""A point's options, by whether they change how it is fed or what it computes."""

from __future__ import annotations

from batchfit._search.bench import Point
from batchfit_probe.options import OPTIONS


def only_feeding(point: Point) -> Point:
    return point._replace(options=tuple(pair for pair in point.options if OPTIONS[pair[0]].feeds))


def only_computing(point: Point) -> Point:
    """The point with its loader as given."""
    return point._replace(options=tuple(p for p in point.options if not OPTIONS[p[0]].feeds))


def changes_loader(point: Point) -> bool:
    return point != only_computing(point)
