"""Collects a loop's events, and pauses the loop once they hold enough steps."""

from __future__ import annotations

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from batchfit_probe.interfaces import Device
from batchfit_probe.loops.counting import FEW_UPDATES, Counting
from batchfit_probe.loops.cutting import Cut, LoopStep, cut
from batchfit_probe.loops.events import (
    Backward,
    EpochClosed,
    Event,
    Fetched,
    Forward,
    OptimizerMade,
    Saved,
    Updated,
)
from batchfit_probe.loops.period import period_of
from batchfit_probe.loops.watcher import Clock

# After this many backward passes without an update, the program evidently updates by hand.
_MOST_ACCUMULATED = 1024
# The steps whose events are kept for cutting later ones, and whose times show a period.
_CONTEXT_STEPS, HISTORY_STEPS = FEW_UPDATES + 2, 3 * FEW_UPDATES
# The trace counts against the memory budget, so it is cut and shortened after this many updates,
# and a stretch without any loses its middle beyond this many events.
_MOST_UNSEEN_UPDATES, _MOST_EVENTS = 256, 16_000
# How often a pause is put off in order to fall on a step's end.
_MOST_MISSES = 8


@dataclass
class Totals:
    """The steps since the loop was last let go on."""

    steps: int = 0
    batches: int = 0
    samples: int = 0
    seconds: float = 0.0
    waited: float = 0.0
    left_out: Counter[str] = field(default_factory=Counter)
    cpu_seconds: float = 0.0
    # By `time.monotonic`.
    ended: float = 0.0

    def add(self, step: LoopStep) -> None:
        self.steps += 1
        self.batches += step.batches
        self.samples += step.samples
        self.seconds += step.seconds
        self.waited += step.waited
        self.left_out.update(step.left_out)


class Timer:
    """Cutting takes time and waits for the device, so it happens only when `missing`, the number
    of steps that are still lacking, may have reached 0. Then `pause` is called."""

    def __init__(
        self, device: Device, clock: Clock, trains: bool | None, pause: Callable[[], None]
    ) -> None:
        """`trains` is None where the program's own behaviour decides."""
        self.missing: Callable[[Totals], float] = lambda totals: 1
        # Hears how many more steps may end before the loop is next looked at.
        self.on_going: Callable[[int], None] = lambda ends: None
        self.trains = trains
        self.counting = Counting(trains=bool(trains))
        self.totals = Totals()
        self.latest = cut([], self.counting)
        # The latest steps, the first of them also after it has left the trace.
        self.history: list[LoopStep] = []
        self.optimizers = self.updates = self.skipped_updates = self.backward_passes = 0
        self.epoch_samples: int | None = None
        self._device, self._clock, self._pause = device, clock, pause
        self._events: list[Event] = []
        # How much of the trace is in the totals, and where its last update ends.
        self._added = self._last_end = 0
        self._ends = self._misses = 0
        self._batches, self._has_new_batch = 0, False
        self._next_look, self._is_accumulating = 1, False
        # When the loop last showed progress; None while the program starts up.
        self._progressed: float | None = None
        self._cpu_started = time.process_time()

    def record(self, event: Event) -> None:
        self._events.append(event)
        if isinstance(event, Backward | OptimizerMade):
            self._note_training(event)
        elif isinstance(event, Fetched):
            self._has_new_batch = True
        elif isinstance(event, Updated):
            self.updates += not event.is_skipped
            self.skipped_updates += event.is_skipped
        if not isinstance(event, OptimizerMade | Saved | EpochClosed) and not self._is_accumulating:
            self.note_progress()
        if isinstance(event, Backward | Updated):
            self._is_accumulating = not self._may_end_step(event)
        if self._may_end_step(event):
            self._ends, self._last_end = self._ends + 1, len(self._events)
            if self._ends >= self._next_look:
                self._look()
        elif len(self._events) - self._last_end > _MOST_EVENTS:
            del self._events[self._last_end + _MOST_EVENTS // 4 : -_MOST_EVENTS // 4]

    def note_progress(self) -> None:
        self._progressed = time.monotonic()

    def waiting_seconds(self) -> float:
        """How long the present batch, call or update has taken so far."""
        return time.monotonic() - self._progressed if self._progressed else 0.0

    def expect(self, counting: Counting) -> None:
        own = self.counting
        self.counting = replace(counting, trains=own.trains, updates_by_hand=own.updates_by_hand)

    def finish(self) -> None:
        """Once the program has ended."""
        self._add_new_steps()

    def period(self) -> int:
        """After how many steps all recurring work has come round."""
        known, epoch = self.counting.period, self.history[-1].epoch if self.history else None
        if known > 1 and self.counting.has_short_epochs and epoch and epoch.batches:
            known = math.ceil(epoch.batches / self.history[-1].batches)
        return max(known, period_of([step.seconds for step in self.history[2:]]))

    def _note_training(self, event: Backward | OptimizerMade) -> None:
        self.optimizers += isinstance(event, OptimizerMade)
        self.backward_passes += isinstance(event, Backward)
        if self.trains is None:
            # What was taken for inference was start-up.
            self.trains, self.totals, self.history, self._added = True, Totals(), [], 0
            self.counting = replace(self.counting, trains=True, anchor=None, loader_size=None)
            self._ends, self._next_look = 0, 1
        if isinstance(event, Backward) and self._has_new_batch:
            self._has_new_batch, self._batches = False, self._batches + 1
        is_stuck = not (self.updates or self.skipped_updates) and (
            self.backward_passes > _MOST_ACCUMULATED
            or self._batches > (self.counting.most_accumulated or math.inf)
        )
        if (by_hand := not self.optimizers or is_stuck) != self.counting.updates_by_hand:
            self.counting = replace(self.counting, updates_by_hand=by_hand)

    def _may_end_step(self, event: Event) -> bool:
        if not self.trains:
            return isinstance(event, Forward)
        return isinstance(event, Backward if self.counting.updates_by_hand else Updated)

    def _look(self) -> None:
        self._device.synchronize()
        # The work that the update had queued belongs to its step.
        index, last = self._last_end - 1, self._events[self._last_end - 1]
        now = self._clock.now()
        self._events[index] = last._replace(**{"ended" if not self.trains else "time": now})  # type: ignore[arg-type]
        with self._clock.stopped():
            cpu_seconds = time.process_time() - self._cpu_started
            steps = self._add_new_steps()
            self.totals.cpu_seconds += cpu_seconds
            self._plan_next_look(steps)
            self._cpu_started = time.process_time()

    def _add_new_steps(self) -> Sequence[LoopStep]:
        self.latest = cut(self._events[:], self.counting)
        steps = [step for step in self.latest.steps if step.end > self._added]
        for step in steps:
            self.totals.add(step)
        if steps:
            self._added, self.totals.ended = steps[-1].end, time.monotonic()
        self.epoch_samples = self.latest.epoch_samples or self.epoch_samples
        self.history += steps
        del self.history[1:-HISTORY_STEPS]
        return steps

    def _plan_next_look(self, steps: Sequence[LoopStep]) -> None:
        # Until the device has been waited for, the time of any earlier event may be too early.
        is_aligned = self._added == self._last_end
        per_step, since_step = self._ends_per_step()
        self._shorten(self.latest)
        if (missing := self.missing(self.totals)) <= 0:
            self._misses += 1
            if is_aligned or self._misses > _MOST_MISSES or self.latest.is_uncountable:
                self._pause()
                self.totals, self._misses = Totals(), 0
                missing = self.missing(self.totals)
        # A step may hold many updates, as when a model decodes a batch token by token.
        ahead = max(missing * per_step - since_step, 1 if steps else since_step // 8, 1)
        self._ends, self._next_look = 0, min(int(ahead), _MOST_UNSEEN_UPDATES)
        self.on_going(self._next_look)

    def _ends_per_step(self) -> tuple[int, int]:
        """The fewest events that may end a step in any recent one, so that no look comes late;
        and how many have followed the last."""
        ends = [0, *(step.end for step in self.latest.steps), len(self._events)]
        parts = (self._events[a:b] for a, b in itertools.pairwise(ends[-_CONTEXT_STEPS:]))
        *counts, since = (sum(map(self._may_end_step, part)) for part in parts)
        return min(counts[1:] or counts, default=1), since

    def _shorten(self, latest: Cut) -> None:
        if len(latest.steps) > 2 * _CONTEXT_STEPS:
            step = latest.steps[-_CONTEXT_STEPS - 1]
            self._events[: step.end] = step.waiting
            dropped = step.end - len(step.waiting)
            self._added, self._last_end = self._added - dropped, self._last_end - dropped
            self.counting = replace(latest.counting, position=self.counting.position)
