"""What a script's batch size counts: a pass's samples, a whole update's, or tokens."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from batchfit_probe.scripts.messages import FirstSteps

# A sampler fills a batch up to its limit of tokens, which may leave the padding out.
_LEAST_FILLED, _MOST_PADDED = 0.4, 3.0


@dataclass(frozen=True)
class Meaning:
    """Where the setting's value shows in the steps."""

    # The index in `FirstSteps.lengths`, and how many samples one unit of the setting gives.
    position: int
    scale: float = 1.0
    whole_updates: bool = False
    in_tokens: bool = False

    @property
    def counts_samples(self) -> bool:
        return self.scale == 1 and not self.in_tokens

    def seen(self, steps: FirstSteps) -> int:
        values = steps.totals if self.whole_updates else steps.lengths
        samples = values[self.position] if self.position < len(values) else 0
        return steps.tokens if self.in_tokens else samples

    def holds(self, steps: FirstSteps, size: int) -> bool:
        """Whether the steps are what a setting of `size` gives."""
        seen, wanted = self.seen(steps), size * self.scale
        if self.in_tokens:
            # A batch has at least one sample, however long.
            is_single = steps.batch_size == 1
            return seen > _LEAST_FILLED * size and (seen <= _MOST_PADDED * size or is_single)
        slack = 4 * wanted**0.5 if steps.is_ragged else 0
        return seen > 0 and abs(seen - wanted) < 1 + slack


def evident(steps: FirstSteps, size: int) -> Meaning | None:
    """Where the size shows in one start, and cannot by chance, as it could in an image's width."""
    is_likely = steps.position == 0 or (not steps.lengths[0] and steps.position <= 2)
    meaning = Meaning(steps.position)
    return meaning if is_likely and meaning.holds(steps, size) else None


def from_two(first: FirstSteps, size: int | None, second: FirstSteps, other: int) -> Meaning | None:
    """What has followed the setting from `size`, if that is known, to `other`."""
    for meaning in _candidates(first, size, second, other):
        if meaning.seen(first) != meaning.seen(second) and meaning.holds(second, other):
            return meaning
    return None


def _candidates(
    first: FirstSteps, size: int | None, second: FirstSteps, other: int
) -> Iterator[Meaning]:
    """The plainest first."""
    positions = range(min(len(first.lengths), len(second.lengths)))
    plain = [Meaning(index, whole_updates=whole) for whole in (False, True) for index in positions]
    plain = [meaning for meaning in plain if meaning.seen(first)]
    tokens = Meaning(0 if first.lengths[0] else 1, in_tokens=True)
    in_tokens = [tokens] if size and tokens.holds(first, size) else []
    # The sizes of such batches are proportional to the setting only by chance.
    yield from in_tokens if first.is_ragged and not Meaning(0).holds(first, size or 0) else []
    yield from plain
    for meaning in plain:
        before, after = meaning.seen(first), meaning.seen(second)
        is_multiple = after and meaning.position <= 1 and not max(after, other) % min(after, other)
        if after and (before * other == after * size if size else is_multiple):
            yield Meaning(meaning.position, after / other, meaning.whole_updates)
    yield from in_tokens
