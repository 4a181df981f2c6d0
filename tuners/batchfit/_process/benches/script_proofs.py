"""Proves that a place holds a setting, by changing it and watching the steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from batchfit._process.benches import size_meaning
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.size_meaning import Meaning
from batchfit._process.settings import finding
from batchfit._process.settings.base import SIZE, Setting
from batchfit._process.settings.script_refusals import ambiguous, missing
from batchfit._process.sources.text import Value
from batchfit_probe.loops.counting import Counting
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import FirstSteps
from batchfit_probe.serving.loop_session import LoopSession

_MOST_TRIES = 8
_CHANGES_THE_MODEL = "also changes the model or its input"


class ScriptProofs:
    """`counting` tells how the steps of a given size are counted."""

    def __init__(
        self, script: ScriptLauncher, runs: ScriptRuns, counting: Callable[[int | None], Counting]
    ) -> None:
        self._script, self._runs, self._counting = script, runs, counting
        self._tried: dict[Setting, str] = {}
        # Of the size that was proven: what it counts, and the values that the steps followed.
        self.meaning: Meaning | None = None
        self.followed: set[int] = set()
        # The places of the learning rate that a start for the size tries too, and what that showed.
        self.rates: Sequence[Setting] = ()
        self.rate: Setting | None = None
        self.has_tried_rates = False

    def size(self, groups: Sequence[Sequence[Setting]], first: FirstSteps | None) -> Setting:
        """The first group with a place that holds decides. `first` are the user's own steps, if
        they ran. The command line overrides the files, so it is tried first."""
        for group in groups:
            for is_argument in (True, False):
                own = [place for place in group if place.is_argument == is_argument]
                proven = [place for place in own if self._sets_size(place, first)]
                if len(proven) > 1:
                    raise ambiguous(SIZE, proven)
                if proven:
                    return proven[0]
            if first and _CHANGES_THE_MODEL in self._tried.values():
                use = finding.size_at_its_use(self._script.program, first.batch_size)
                if use and self._sets_size(use, first):
                    return use
        raise missing(SIZE, self._script.program, self._tried, first)

    def recipe(
        self, rates: Sequence[Setting], counts: Sequence[Setting], first: FirstSteps
    ) -> tuple[Setting | None, Setting | None]:
        """Of the learning rate and of accumulation. One start serves all: each place gets a value
        of its own, and the steps show whose they have."""
        larger = {p: first.batches_per_update + number for number, p in enumerate(counts[:4], 1)}
        try:
            second = self._steps(_marked(rates) | larger, first.batch_size)
        except Failure:
            # A program may reject a count that does not divide its batch.
            return (self.recipe(rates, (), first)[0] if rates and counts else None), None
        count = next((p for p, n in larger.items() if n == second.batches_per_update), None)
        return _followed(rates, first, second), count

    def _sets_size(self, place: Setting, first: FirstSteps | None) -> bool:
        if len(self._tried) >= _MOST_TRIES:
            return False
        own = by_name.count_of(place) or (first.batch_size if first else 0)
        # Half of it keeps any ratio whole. Where it did not run, a small one is likelier to.
        other = (own // 2 if own >= 4 else own + 2) if first else 2 + (own == 2)
        try:
            second = self._steps({**_marked(self.rates), place: other}, other)
        except Failure as failure:
            cause = failure.message.partition("\n")[0][:200]
            self._tried[place] = f"cannot be changed alone (with {other}: {cause})"
            return False
        if first is None:
            meaning = size_meaning.evident(second, other)
        elif _is_another_model(first, second, own, other):
            self._tried[place] = _CHANGES_THE_MODEL
            return False
        else:
            meaning = size_meaning.from_two(first, own, second, other)
            is_elsewhere = meaning and meaning.position != first.position
            meaning = None if is_elsewhere and not by_name.batch_like([place]) else meaning
        self._tried[place] = f"was set to {other}, and the batches did not follow"
        if meaning:
            self.meaning, self.followed = meaning, {other}
            self.has_tried_rates = bool(first and self.rates)
            self.rate = _followed(self.rates, first, second) if first else None
        return meaning is not None

    def _steps(self, changes: Mapping[Setting, Value], size: int) -> FirstSteps:
        self._runs.start(self._script.given_with(changes))
        return self._runs.call(LoopSession.first_steps, self._counting(size), None)


def _factors(rates: Sequence[Setting]) -> dict[Setting, float]:
    return {place: 1 + number / 32 for number, place in enumerate(rates[:16], 1)}


def _marked(rates: Sequence[Setting]) -> dict[Setting, Value]:
    return {place: float(place.value or 0) * factor for place, factor in _factors(rates).items()}


def _followed(rates: Sequence[Setting], first: FirstSteps, second: FirstSteps) -> Setting | None:
    """The place whose factor all of the optimizers' rates have taken."""
    ratios = [new / old for old, new in zip(first.rates, second.rates, strict=False) if old]
    for place, factor in _factors(rates).items() if ratios else ():
        if all(math.isclose(ratio, factor, rel_tol=1e-4) for ratio in ratios):
            return place
    return None


def _is_another_model(first: FirstSteps, second: FirstSteps, own: int, other: int) -> bool:
    """As when one constant is both the batch and a layer's width, or a sequence's length."""
    shapes = zip(first.shapes[:1], second.shapes[:1], strict=False)
    axes = (pair for before, after in shapes for pair in zip(before, after, strict=False))
    return first.parameters != second.parameters or list(axes).count((own, other)) > 1
