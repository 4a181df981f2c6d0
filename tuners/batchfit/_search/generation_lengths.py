"""From the answers to a sample of the prompts, to how long a batch of any size waits.

Each prompt that was not sampled borrows the answer of one that was, and the whole pass is then cut
into batches. Where neighbours have like answers, as in sorted prompts, it borrows from nearby.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from batchfit._records.answers import Answers

# Passes are repeated, or a very long one is shrunk, to about this many prompts.
_SIMULATED = 2**17
# Neighbours count as alike if their answers correlate by this many standard deviations of chance.
_SIGMAS = 3
# A sample of fewer batches or prompts than this is thin: it may lack a rare long answer.
_LEAST_BATCHES, _LEAST_PROMPTS = 4, 256
# Any other is enough with this many prompts, once their mean length has this relative error.
_LEAST_AT_LIMIT, _MEAN_ERROR = 8, 0.03
# A batch that makes this share of the limit could hardly wait longer.
_NEARLY_ALL = 0.95
_HALVES = 8

_Ints = NDArray[np.int64]
# What a batch pays of each part of a call to the limit; see `Timing.seconds_at_limit`.
Shares = NDArray[np.float64]


@dataclass(frozen=True)
class Lengths:
    """All answers so far, as `(position, steps, tokens)` in the order of their positions."""

    answers: tuple[tuple[int, int, int], ...]
    new_tokens: int
    prompts: int
    is_shuffled: bool

    def __len__(self) -> int:
        return len(self.answers)

    @cached_property
    def mean_tokens(self) -> float:
        return float(self._columns[2][self._passes].mean())

    def shares(self, size: int) -> Shares:
        """For the mean batch of this size. The further it exceeds the sample, the more it is
        taken to run to the limit."""
        unseen = max(0.0, (size - len(self)) / (size + len(self)))
        return self._towards_limit(size, unseen)

    def worst_shares(self, size: int) -> Shares:
        """The same if, in a thin sample, every answer longer than those seen runs to the limit."""
        is_thin = self.is_thin(size)
        return self._towards_limit(size, size / (size + len(self)) * is_thin)

    def likely_shares(self, size: int) -> list[Shares]:
        """What other samples might have given: they scatter by this one's standard error."""
        own, scale = self._seen_shares(size), math.sqrt(self._unsampled)
        others = (half._seen_shares(size) for half in self._halves)
        return [self.shares(size) * (other / np.maximum(own, 1e-9)) ** scale for other in others]

    def is_thin(self, size: int) -> bool:
        is_few = len(self) < min(max(_LEAST_BATCHES * size, _LEAST_PROMPTS), self.prompts)
        return is_few and bool(self._seen_shares(size)[2] < _NEARLY_ALL**2)

    def is_enough(self, size: int) -> bool:
        """Whether more answers would hardly change the estimates up to this size."""
        steps = self._columns[1]
        error = steps.std() / steps.mean() * math.sqrt(self._unsampled / len(self))
        is_many = len(self) >= min(_LEAST_AT_LIMIT, self.prompts)
        return is_many and bool(error <= _MEAN_ERROR) and not self.is_thin(size)

    def _towards_limit(self, size: int, chance: float) -> Shares:
        seen = self._seen_shares(size)
        return seen + chance * self._unsampled * (1 - seen)

    def _seen_shares(self, size: int) -> Shares:
        if size not in self._known_shares:
            count = self._steps.shape[1]
            starts = np.arange(0, count, size)
            longest = np.maximum.reduceat(self._steps, starts, axis=1)
            each = shares_of(longest, self.new_tokens).mean(axis=1)
            self._known_shares[size] = np.average(each, 1, np.diff(starts, append=count))
        return self._known_shares[size]

    @cached_property
    def _known_shares(self) -> dict[int, Shares]:
        return {}

    @property
    def _unsampled(self) -> float:
        return max(0.0, 1 - len(self) / self.prompts)

    @cached_property
    def _columns(self) -> _Ints:
        return np.array(self.answers).T

    @cached_property
    def _steps(self) -> _Ints:
        return np.asarray(self._columns[1][self._passes])

    @cached_property
    def _passes(self) -> _Ints:
        """A row for each pass, with the index in `answers` that stands for each of its prompts."""
        chance, count = np.random.default_rng(0), min(self.prompts, _SIMULATED)
        positions, reach = self._columns[0] * count // self.prompts, self._reach()
        following = np.searchsorted(positions, np.arange(count))
        low, high = np.maximum(following - reach, 0), np.minimum(following + reach, len(self))
        passes = chance.integers(low, high, (_SIMULATED // count, count))
        passes[:, positions] = np.arange(len(self))
        return chance.permuted(passes, axis=1) if self.is_shuffled else passes

    def _reach(self) -> int:
        """From how many answers on either side a prompt borrows: those that predict it best."""
        steps, count = self._columns[1], len(self)
        if self.is_shuffled or steps.min() == steps.max():
            return count
        centred, at = steps - steps.mean(), np.arange(count)
        sums = np.concatenate([[0], centred.cumsum()])
        best, reach = _SIGMAS / math.sqrt(count), count
        for tried in (2**power for power in range((count // 4).bit_length())):
            low, high = np.maximum(at - tried, 0), np.minimum(at + tried + 1, count)
            guess = (sums[high] - sums[low] - centred) / (high - low - 1)
            scale = math.sqrt((guess @ guess) * (centred @ centred))
            if scale and (correlation := guess @ centred / scale) > best:
                best, reach = correlation, tried
        return reach

    @cached_property
    def _halves(self) -> list[Lengths]:
        chance, halves = np.random.default_rng(0), []
        for _ in range(_HALVES // 2 if len(self) > 1 and self._unsampled else 0):
            for half in np.array_split(chance.permutation(len(self)), 2):
                halves.append(replace(self, answers=tuple(self.answers[i] for i in sorted(half))))
        return halves


def shares_of(steps: _Ints | int, new_tokens: int) -> Shares:
    """For calls that ended after so many steps, along a new first axis."""
    made = np.clip((np.asarray(steps) - 1) / max(1, new_tokens - 1), 0, 1)
    return np.stack([np.ones_like(made), made * (2 - made), made**2])


def lengths_in(found: Iterable[Answers]) -> Lengths | None:
    """None if no prompt has been answered."""
    return _lengths_in(tuple(answers for answers in found if answers.lengths))


@lru_cache(maxsize=2)
def _lengths_in(found: tuple[Answers, ...]) -> Lengths | None:
    if not found:
        return None
    by_position = {answer[0]: answer for answers in found for answer in answers.lengths}
    prompts = max(answers.prompts for answers in found)
    latest = found[-1]
    return Lengths(tuple(sorted(by_position.values())), latest.new_tokens, prompts, latest.shuffled)
