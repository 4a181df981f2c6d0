"""What the real run would have done so far: what has run, and what was skipped."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

from batchfit_probe.fast_forward.conditions import Amounts

# A pass is a backward pass; in inference, a call of a model.
PASSES, UPDATES, OTHER_SECONDS = "passes", "updates", "other seconds"

# A later phase whose steps take about as long as the first ones is taken to be no different.
_NOISE = 1.25
_KEPT_GAPS = 64


class Phase(NamedTuple):
    """The key for the passes of steps that are alike."""

    traits: Hashable


class Batches(NamedTuple):
    """The key for the batches that one epoch of a loader has given."""

    epoch: int


class Increments(NamedTuple):
    """The key for what was added to one of the program's counters."""

    site: int
    owner: int


class Ledger:
    """Steps are only counted here, since a longer trial times them better. All else is timed: a
    stretch between two passes that holds other work is charged what it takes beyond a step."""

    def __init__(self, now: Callable[[], float], step_seconds: float) -> None:
        """`step_seconds` serves where every step comes with other work."""
        self.done: Amounts = defaultdict(float)
        self.phase = Phase(None)
        # That of the steps which trials time.
        self.first_phase: Phase | None = None
        self._now, self._mark = now, now()
        self.has_other_work = True
        self._step_seconds = step_seconds
        self._gaps: defaultdict[Phase, list[float]] = defaultdict(list)
        # For each counter: its value as the program left it, and what it has yet to jump by.
        self._values: dict[Increments, int] = {}
        self._jumps: dict[Increments, int] = {}

    def settle(self, step_seconds: float = 0.0) -> None:
        """Charges the other work so far, less a step within it, to the present iteration."""
        if self.has_other_work:
            elapsed, self._mark = self._now() - self._mark, self._now()
            self.done[OTHER_SECONDS] += max(0.0, elapsed - step_seconds)

    def note_pass(self, phase: Phase, share: float) -> None:
        """`share` is how much of a full batch it had."""
        self.settle(self._usual(phase) or self._usual(self.phase) or self._step_seconds)
        if not self.has_other_work and share == 1 and len(gaps := self._gaps[phase]) < _KEPT_GAPS:
            gaps.append(self._now() - self._mark)
        self.phase, self.has_other_work, self._mark = phase, False, self._now()
        self.done[PASSES] += share
        self.done[phase] += share

    def increment(self, counter: Increments, value: int, amount: int) -> int:
        """What to add to it now. One that the program has reset meanwhile does not jump."""
        jump = self._jumps.pop(counter, 0)
        jump = jump if self._values.get(counter) == value else 0
        self._values[counter] = value + amount + jump
        self.done[counter] += amount
        return amount + jump

    def add_skipped(self, amounts: Amounts) -> None:
        self.first_phase = self.first_phase or (self.phase if amounts.get(PASSES) else None)
        for key, amount in amounts.items():
            if isinstance(key, Increments):
                self._jumps[key] = self._jumps.get(key, 0) + round(amount)
            self.done[key] += amount

    def totals(self, samples_per_pass: Callable[[Phase], float]) -> tuple[float, float]:
        """The samples, and the time that a mean one takes over that of the first ones."""
        passes = {key: count for key, count in dict(self.done).items() if isinstance(key, Phase)}
        samples = {phase: count * samples_per_pass(phase) for phase, count in passes.items()}
        seconds = {
            phase: usual / samples_per_pass(phase)
            for phase in samples
            if samples[phase] and (usual := self._usual(phase))
        }
        if not (total := sum(samples.values())) or not seconds:
            return total, 1.0
        first = seconds.get(self.first_phase or self.phase) or next(iter(seconds.values()))
        ratios = {phase: own / first for phase, own in seconds.items()}
        unlike = {phase: r for phase, r in ratios.items() if not 1 / _NOISE < r < _NOISE}
        return total, sum(count * unlike.get(phase, 1) for phase, count in samples.items()) / total

    def _usual(self, phase: Phase) -> float | None:
        """A mean, as a step's passes may be unlike; without the longest, which may be chance."""
        gaps = sorted(self._gaps.get(phase, ()))
        return statistics.fmean(gaps[:-1] or gaps) if gaps else None
