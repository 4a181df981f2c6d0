"""Passing over the items of a `for` loop without running its body."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from batchfit_probe.loops.indexed import gives_indices

# An iterator that is quicker than this for each item is really advanced.
_CHEAP_SECONDS = 2e-4
# One without a length that has not ended within this is taken to be endless.
_MOST_ITEMS, _MOST_SECONDS = 10**7, 2.0


class Enumerated:
    """`enumerate`, with an index that can jump."""

    def __init__(
        self, on_next: Callable[[Enumerated], None], iterable: Any, start: int = 0
    ) -> None:
        self.iterable, self.index = iterable, start
        self._iterator, self._on_next = iter(iterable), on_next

    def __iter__(self) -> Enumerated:
        return self

    def __next__(self) -> tuple[int, Any]:
        item = next(self._iterator)
        self._on_next(self)
        self.index += 1
        return self.index - 1, item


class Items:
    """Those that are cheap to make are really passed over. Batches are not: the loop gets the next
    ones as they come, and ends early."""

    def __init__(self, iterable: Iterable[Any]) -> None:
        self.source = _unwrapped(iterable)
        self.length = _length(self.source)
        # The `enumerate`s around it.
        self.indices: list[Enumerated] = []
        self.is_cheap = True
        # Whether passing over it has not found its end.
        self.is_endless = False
        self._is_plain_range = type(iterable) is range
        # Some iterators start over whenever they are asked for one, as `islice` does.
        self._iterator: Iterator[Any] = itertools.chain(iterable)
        self._ahead: list[Any] = []
        self._taken = self._slow = self._pretended = 0
        # What is added to the index that a pipeline's own `enumerate` gives.
        self._jump = 0

    @property
    def left(self) -> float:
        return math.inf if self.length is None else self.length - self._taken

    def take(self) -> Any:
        if self._pretended and self.left <= 0:
            raise StopIteration
        start = time.perf_counter()
        item = self._ahead.pop() if self._ahead else next(self._iterator)
        self._taken += 1
        # Once may be chance, such as a progress bar that redraws.
        self._slow = self._slow + 1 if time.perf_counter() - start > _CHEAP_SECONDS else 0
        self.is_cheap &= self._slow < 2 or isinstance(self.source, range | list | tuple)
        return (item[0] + self._jump, item[1]) if self._jump else item

    def pretend_to_pass(self, count: int) -> None:
        self._taken, self._pretended = self._taken + count, self._pretended + count
        if not self.indices and gives_indices(self.source):
            self._jump += count
        for enumerated in self.indices:
            enumerated.index += count

    def pass_over(self, count: float) -> int:
        """Up to `count` of them, but never the last. Returns how many it were."""
        if self._is_plain_range:
            self._taken += int(count)
            self._iterator = iter(self.source[self._taken :])
            return int(count)
        most = int(min(count, _MOST_ITEMS) if self.length is None else count) + 1
        taken, deadline = 0, time.monotonic() + _MOST_SECONDS
        while taken < most and (self.length is not None or time.monotonic() < deadline):
            wanted = min(most - taken, 4096 if self.is_cheap else 1)
            if not (last := deque(enumerate(itertools.islice(self._iterator, wanted), 1), 1)):
                self.length = self._taken - self._pretended + taken
                break
            taken, self._ahead = taken + last[0][0], [last[0][1]]
        self.is_endless = self.length is None and taken <= count
        passed, self._pretended = max(0, taken - 1 - self._pretended), 0
        self._taken += passed
        return passed


def _unwrapped(iterable: Any) -> Any:
    """Without `enumerate` and progress bars."""
    is_wrapper = isinstance(iterable, Enumerated) or "tqdm" in type(iterable).__name__.lower()
    inner = getattr(iterable, "iterable", None) if is_wrapper else None
    return iterable if inner is None else _unwrapped(inner)


def _length(source: Any) -> int | None:
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError, ValueError):
        return len(source)
    return None
