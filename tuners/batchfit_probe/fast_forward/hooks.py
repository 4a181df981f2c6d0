"""What rewritten code calls."""

from __future__ import annotations

import builtins
import contextlib
import math
import operator
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from batchfit_probe.fast_forward.conditions import Condition
from batchfit_probe.fast_forward.items import Enumerated, Items
from batchfit_probe.fast_forward.ledger import Increments
from batchfit_probe.fast_forward.loop import Loop
from batchfit_probe.fast_forward.state import LoopHistory, RunState

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "In": lambda item, among: item in among,
}
# These change only once the count on the left, or on the right, has passed the other side.
_PASSING = (("Gt", "LtE"), ("Lt", "GtE"))
# A side of a comparison that has had more values than this is no limit.
_MOST_LIMITS = 12
# A loop this long in which no model has run prepares data.
_LONG_LOOP = 32
# A loop that has run this often, and never with a model in it, is no longer followed.
_MOST_IDLE_RUNS = 300
_TENSORS = frozenset(("EagerTensor", "ResourceVariable", "Variable"))
_UNWATCHED = contextlib.nullcontext()


class _Pausing:
    """No hook acts within it."""

    is_on = False

    def __enter__(self) -> None:
        self.is_on = True

    def __exit__(self, *_: object) -> None:
        self.is_on = False


class Hooks:
    """Only the program's own thread is followed, and not while a model runs."""

    def __init__(self, state: RunState) -> None:
        self.conditions: defaultdict[tuple[int, int], dict[int, Condition]] = defaultdict(dict)
        self.unfrozen: set[int] = set()
        self._state = state
        self._loops: list[Loop] = []
        self._histories: defaultdict[int, LoopHistory] = defaultdict(LoopHistory)
        self._thread: int | None = threading.get_ident()
        self._pausing = _Pausing()
        os.register_at_fork(after_in_child=lambda: setattr(self, "_thread", None))

    def loop(self, site: int) -> contextlib.AbstractContextManager[None]:
        if not self._is_following():
            return _UNWATCHED
        return self._pausing if self._is_idle(site) else self._running(site)

    def over(self, iterable: Iterable[Any]) -> Iterable[Any]:
        return self._items_of(self._loops[-1], iterable) if self._is_following() else iterable

    def comprehension(self, site: int, iterable: Iterable[Any]) -> Iterable[Any]:
        def items() -> Iterator[Any]:
            with self._running(site):
                self._loops[-1].is_comprehension = True
                yield from self._items_of(self._loops[-1], iterable)

        return items() if self._is_following() and not self._is_idle(site) else iterable

    def again(self) -> bool:
        if not self._is_following():
            return True
        # An exception has left these, and keeps them from closing.
        while self._loops[-1].is_comprehension:
            self._loops.pop()
        if (loop := self._loops[-1]).has_begun:
            return self._between_iterations(loop)
        loop.has_begun = True
        return True

    def enumerator(self, function: Any) -> Any:
        is_followed = function is builtins.enumerate and self._is_following()
        return partial(Enumerated, self._note_index) if is_followed else function

    def increment(self, site: int, owner: object, value: Any, amount: Any) -> Any:
        if type(value) is not int or type(amount) is not int or not self._is_in_steps():
            return amount
        return self._state.ledger.increment(Increments(site, id(owner)), value, amount)

    def compare(self, site: int, name: str, left: Any, right: Any) -> Any:
        if _is_whole(count := self._number(left)) and self._is_in_steps():
            if name == "In" and type(right) in (list, tuple, set) and len(right) <= _MOST_LIMITS:
                for limit in filter(_is_whole, right):
                    self._note_target((site, 0), count, limit, passes=False)
            elif _is_whole(limit := self._number(right)):
                self._note_target((site, 0), count, limit, name in _PASSING[0])
                self._note_target((site, 1), limit, count, name in _PASSING[1])
        return _OPERATORS[name](left, right)

    def every(self, site: int, name: str, count: Any, period: Any, remainder: Any) -> Any:
        number = self._number(count)
        is_whole = all(map(_is_whole, (number, period, remainder))) and self._is_in_steps()
        condition = is_whole and self._condition((site, 0), number, period, int(remainder))
        if condition and number % period == remainder:
            self._state.ledger.done[condition] += 1
            self._state.due_interval = condition if condition.is_rare else self._state.due_interval
            self._note_work(condition)
        return _OPERATORS[name](count % period, remainder)

    def unfreezes(self, site: int, value: Any) -> Any:
        self.unfrozen.add(site)
        return value

    def _number(self, value: Any) -> Any:
        """TensorFlow programs keep their counts in tensors and variables."""
        if type(value).__name__ not in _TENSORS or not self._is_in_steps():
            return value
        is_count = "int" in str(getattr(value, "dtype", "")) and getattr(value, "shape", 0) == ()
        return int(value) if is_count else value

    def _is_following(self) -> bool:
        is_own = threading.get_ident() == self._thread
        return is_own and not self._pausing.is_on and not self._state.watcher.is_inside

    def _is_idle(self, site: int) -> bool:
        """Following a small loop takes longer than it does, and would count as the run's time."""
        return self._histories[site].idle_runs > _MOST_IDLE_RUNS

    def _is_in_steps(self) -> bool:
        """False for the loops that only prepare data, so that they stay quick."""
        loops = self._loops
        return (
            bool(loops)
            and (loops[-1].position < _LONG_LOOP or loops[-1].is_active)
            and self._is_following()
        )

    @contextlib.contextmanager
    def _running(self, site: int) -> Iterator[None]:
        self._loops.append(loop := Loop(site, self._state, self._histories[site]))
        try:
            yield
        finally:
            if loop in self._loops:
                del self._loops[self._loops.index(loop) :]
                self._histories[site].idle_runs += -math.inf if loop.is_active else 1
                loop.close()

    def _items_of(self, loop: Loop, iterable: Iterable[Any]) -> Iterator[Any]:
        loop.items = items = Items(iterable)
        while True:
            fetches, loop.is_taking = self._state.fetches, True
            try:
                item = items.take()
            except StopIteration:
                return
            loop.is_fed |= self._state.fetches != fetches
            loop.is_taking = False
            yield item
            if not self._between_iterations(loop):
                return

    def _between_iterations(self, loop: Loop) -> bool:
        # Passing over items may run the program's code.
        with self._pausing:
            return loop.next_iteration()

    def _note_index(self, enumerated: Enumerated) -> None:
        loop = self._loops[-1] if self._loops else None
        if loop and loop.items and loop.is_taking and not loop.position and self._is_following():
            loop.items.indices.append(enumerated)

    def _note_target(self, key: tuple[int, int], count: float, limit: float, passes: bool) -> None:
        if condition := self._condition(key, count, limit, None):
            condition.target = condition.limit + passes
            if condition.is_on_counter and count >= condition.target:
                self._state.reached.setdefault(condition, self._state.passes)
            if count == condition.target:
                self._note_work(condition)

    def _note_work(self, condition: Condition) -> None:
        self._state.ledger.has_other_work |= condition.is_on_counter and condition.is_rare

    def _condition(
        self, key: tuple[int, int], count: float, limit: float, remainder: int | None
    ) -> Condition | None:
        known = self.conditions[key]
        if limit < 2 or (limit not in known and len(known) >= _MOST_LIMITS):
            return None
        if (condition := known.get(limit := int(limit))) is None:
            condition = known[limit] = Condition(key[0], limit, remainder)
        for loop in self._loops:
            loop.seen[condition] = int(count)
        return condition


def _is_whole(value: Any) -> bool:
    """Limits are often written as 1e5, and counts may come from NumPy."""
    kind = type(value)
    if kind is float:
        return bool(value.is_integer())
    return kind is int or kind.__name__ in ("int64", "int32")
