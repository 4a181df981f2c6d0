"""What the `compile` option costs a trial, learnt from the trials so far."""

from __future__ import annotations

from batchfit._search.bench import Point
from batchfit._search.history import History


class CompileCosts:
    """Nothing at a point that does not compile."""

    def __init__(self, history: History) -> None:
        self._policy = history.question.policy
        self._known = [
            (Point.of(trial), trial.compile_seconds or trial.first_step_seconds or 0)
            for trial in history.timed
            if Point.of(trial).variant.compiles
        ]

    def seconds(self, point: Point) -> float:
        """What each trial there pays. The compiler's cache shortens a second time."""
        if not point.variant.compiles:
            return 0.0
        if own := [seconds for other, seconds in self._known if other == point]:
            return min(own[1:], default=self._policy.cached_compile_share * own[0])
        others = (seconds for _, seconds in self._known)
        return max(others, default=self._policy.unknown_compile_seconds)
