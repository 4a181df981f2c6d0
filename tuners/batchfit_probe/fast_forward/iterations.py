"""What one iteration of a loop costs, apart from the work that comes only every so often."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from batchfit_probe.fast_forward.conditions import SEEN_TWICE, Amounts, Condition, Progress
from batchfit_probe.fast_forward.ledger import PASSES, UPDATES, Batches, Increments, Phase

_KEPT = 5


def combined(*terms: tuple[float, Amounts]) -> Amounts:
    """A weighted sum, without what falls to zero or below."""
    total: Amounts = defaultdict(float)
    for weight, amounts in terms:
        for key, amount in amounts.items():
            total[key] += weight * amount
    return {key: amount for key, amount in total.items() if amount > 1e-9}


class Iterations:
    """Those that one run of a loop has really made. The first also starts things up."""

    def __init__(self, site: int, progress: Mapping[Condition, Progress], known: Amounts) -> None:
        """`known` is a plain iteration of the loop's previous run."""
        self.count = 0
        self._site, self._progress, self._known = site, progress, known
        self._first: Amounts = {}
        self._later: list[Amounts] = []

    def add(self, amounts: Amounts) -> None:
        self._measure_excess(amounts)
        if self.count:
            self._later = [*self._later[1 - _KEPT :], amounts]
        else:
            self._first = amounts
        self.count += 1

    def plain(self) -> Amounts:
        """Empty until one has run without work of an unknown cost."""
        usable = (a for a in self._later if all(c.measured for c in self._that_held(a)))
        rows = [self._without_excess(amounts, self._that_held(amounts)) for amounts in usable]
        if not rows:
            return self._known
        plain = {
            key: statistics.median_low(row.get(key, 0) for row in rows[-3:]) for key in rows[-1]
        }
        for key in plain:
            # A count of epochs without progress must not jump, and has not moved in the first.
            if isinstance(key, Increments):
                plain[key] = min(row.get(key, 0) for row in (self._first, *rows))
        return plain

    def skipped(self, count: int, position: int, phase: Phase) -> Amounts:
        """What this many more would do."""
        terms: list[tuple[float, Amounts]] = [(count, self.plain())]
        for condition, progress in self._progress.items():
            if condition.is_periodic and progress.is_occasional:
                ends = (progress.count_at(position + ahead) for ahead in (0, count))
                terms.append((condition.times_between(*ends), {**condition.excess, condition: 1}))
        total = {key: n for key, n in combined(*terms).items() if not isinstance(key, Phase)}
        return total | {phase: total.get(PASSES, 0)}

    def _that_held(self, amounts: Amounts) -> list[Condition]:
        return [c for c, own in self._progress.items() if c in amounts and own.is_occasional]

    def _without_excess(self, amounts: Amounts, conditions: Iterable[Condition]) -> Amounts:
        return combined((1, amounts), *((-amounts[c], {**c.excess, c: 1}) for c in conditions))

    def _measure_excess(self, amounts: Amounts) -> None:
        held = self._that_held(amounts)
        for condition in held:
            self._progress[condition].times_held += 1
        wanted = [c for c in held if not c.is_measured and c.measured_by in (None, self._site)]
        if not wanted or not (plain := self.plain()):
            return
        # Of several at once, the rarest that is new gets what the others do not explain.
        chosen = max(wanted, key=lambda condition: (not condition.measured, condition.limit))
        own = self._without_excess(amounts, (c for c in held if c is not chosen))
        excess = combined((1, own), (-1, plain))
        chosen.excess = {k: n for k, n in excess.items() if not isinstance(k, Condition | Batches)}
        chosen.makes_update = UPDATES in excess and chosen.limit <= SEEN_TWICE
        for condition in wanted:
            condition.measured, condition.measured_by = condition.measured + 1, self._site
