"""One run of one of the program's loops: how many of its iterations to skip, and skipping them."""

from __future__ import annotations

import math
import time

from batchfit_probe.fast_forward import growth
from batchfit_probe.fast_forward.agreeing import Agreement, Decision, LoopRun, Skip
from batchfit_probe.fast_forward.conditions import Condition, Progress
from batchfit_probe.fast_forward.items import Items
from batchfit_probe.fast_forward.iterations import Iterations, combined
from batchfit_probe.fast_forward.ledger import PASSES, UPDATES, Batches
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.fast_forward.state import LoopHistory, RunState
from batchfit_probe.loops.events import Epoch

WITH_DATA, WITHIN_DATA = "with the data", "within the data"

# A shorter list may be one of stages, which all differ.
_LONGEST_LIST_OF_STAGES = 16
# What takes less than this is not worth skipping.
_BRIEF_SECONDS = 0.1
# How long a loop runs for real: before it is skipped without a loader or a backward pass, as it
# may be part of each step; before it is taken to be endless; and to see whether memory rises.
_SIDE_LOOP_SECONDS, _ENDLESS_SECONDS, _GROWTH_SECONDS = 1.0, 2.0, 1.5
_MOST_SETTLING, _MOST_ACCUMULATED, _MOST_READINGS = 6, 256, 36
# Epochs that are run between the first ones and the last, in case they differ.
_EPOCHS_BETWEEN = 6
_RATE_READINGS = 8
# Less is within the reach of batchfit's own records.
_LEAST_RISE = 16 * 1024
# A rise matters from this share of the peak on.
_RISE_SHARE = 0.05


class Loop:
    """It costs next to nothing until a model has run inside it."""

    def __init__(self, site: int, state: RunState, history: LoopHistory) -> None:
        self.items: Items | None = None
        # Whether getting the next item reads a loader's batch.
        self.is_fed = False
        self.has_begun = self.is_taking = self.is_comprehension = False
        # The iterations that the real run would have finished.
        self.position = 0
        # The count that each condition last had in this iteration.
        self.seen: dict[Condition, int] = {}
        self._site, self._state, self._history = site, state, history
        self._activity_before, self._passes_before = state.activity, state.passes
        self._done_before = self._done_at_start = dict(state.ledger.done)
        self._progress: dict[Condition, Progress] = {}
        self._iterations = Iterations(site, self._progress, history.plain)
        self._started = self._iteration_started = time.monotonic()
        self._graphs, self._shapes, self._skips = state.graphs, state.shapes, state.skips
        self._seconds, self._is_repetitive = 0.0, False
        # Whether loops within it are skipped, so that its iterations are epochs.
        self._is_outer = False
        self._epochs_between = 0
        self._held: list[int] = []
        # The latest epoch of each loader that its iterations draw on, and those that began again.
        self._feeding: dict[int, Epoch] = {}
        self._restarted: set[int] = set()
        self._agreed: LoopRun | None = None
        self._passed_all = False
        # Whether it was skipped towards a count, though only its own test knows where it ends.
        self._skipped_blindly = False
        self._expected_length = 0.0

    @property
    def is_active(self) -> bool:
        return self._state.activity != self._activity_before

    def next_iteration(self) -> bool:
        """Call it between two. False if the loop is to end."""
        self.position += 1
        if not self.is_active:
            return True
        self._state.ledger.settle()
        with self._state.watcher.clock.stopped():
            self._close_iteration()
            goes_on = self._skip_in_agreement()
            self._done_before, self._skips = dict(self._state.ledger.done), self._state.skips
            self._iteration_started = time.monotonic()
        return goes_on

    def close(self) -> None:
        if self.is_active and (agreement := self._state.agreement) and agreement.tell:
            agreement.tell(Decision(self._name(agreement), math.inf, Skip()))
        if not self.is_active or self._iterations.count < 2:
            return
        self._history.paces |= {c: own.pace for c, own in self._progress.items() if own.pace}
        self._history.plain = self._iterations.plain()
        self._history.runs += 1
        if not self._has_steps:
            return
        self._state.due_interval = None
        self._note_counts()
        self._state.is_endless |= self._skipped_blindly and not self._has_met_a_target()
        if self._is_outer:
            self._make_up_for_early_stop()
        elif self._feeding:
            # Data without a length show their end only by running out.
            ended = self._state.exhausted
            epochs = (epoch for epoch in self._feeding.values() if epoch.number not in ended)
            is_whole = all(self._batches_left(epoch) <= 1 for epoch in epochs)
            self._state.endings[WITH_DATA if is_whole and not self._restarted else WITHIN_DATA] += 1

    @property
    def _has_steps(self) -> bool:
        return self._state.passes != self._passes_before

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._started

    def _has_met_a_target(self) -> bool:
        """Otherwise it has an end of its own, as an episode has, and the skips went past that."""
        return any(
            abs(self.seen.get(condition, own.count_at(self.position)) - condition.target)
            <= 2 * max(1, own.pace)
            for condition, own in self._progress.items()
            if own.pace and not condition.is_periodic
        )

    def _close_iteration(self) -> None:
        state = self._state
        for condition, count in self.seen.items():
            if condition not in self._progress:
                self._progress[condition] = Progress(condition, self._history.paces.get(condition))
            self._progress[condition].see(self.position, count)
        self.seen.clear()
        self._iterations.add(amounts := combined((1, state.ledger.done), (-1, self._done_before)))
        self._seconds = time.monotonic() - self._iteration_started
        self._is_repetitive = (state.graphs, state.shapes) == (self._graphs, self._shapes)
        self._graphs, self._shapes = state.graphs, state.shapes
        self._is_outer |= state.skips != self._skips and self._has_steps
        for epoch in state.open_epochs.values():
            if Batches(epoch.number) in amounts:
                if self._feeding.get(epoch.loader, epoch) != epoch:
                    self._restarted.add(epoch.loader)
                self._feeding[epoch.loader] = epoch
        if self._history.growth is None and self._iterations.count > 1:
            self._held = [*self._held[-_MOST_READINGS:], state.watcher.device.held_bytes() or 0]

    def _skip_in_agreement(self) -> bool:
        agreement, position = self._state.agreement, self.position
        if agreement and not agreement.tell:
            iterations, goes_on = agreement.wait_for(self._name(agreement), position)
            if iterations < math.inf:
                self._advance(int(min(iterations, self._left())))
            elif self.items:
                self._account_for(self.items.pass_over(math.inf))
            return goes_on
        self._passed_all = False
        goes_on = self._skip() if self._may_skip() else True
        if agreement and agreement.tell:
            iterations = math.inf if self._passed_all else self.position - position
            agreement.tell(Decision(self._name(agreement), position, Skip(iterations, goes_on)))
        return goes_on

    def _name(self, agreement: Agreement) -> LoopRun:
        # In inference, ranks may make different numbers of passes.
        passes = self._passes_before if self._state.watcher.trains else 0
        self._agreed = self._agreed or agreement.name(self._state.sites[self._site].place, passes)
        return self._agreed

    def _may_skip(self) -> bool:
        state, count, items = self._state, self._iterations.count, self.items
        if count < (2 if self._history.has_skipped else 3) or not self._iterations.plain():
            return False
        if count < _MOST_SETTLING and any(own.is_settling for own in self._progress.values()):
            return False
        is_list = items and isinstance(items.source, list | tuple)
        if items and is_list and (items.length or 0) <= _LONGEST_LIST_OF_STAGES:
            return False
        if self._has_steps and state.watcher.trains:
            return self._is_outer or not state.rates.awaits_reading
        if not self._has_steps and not state.shortens_evaluations:
            return False
        is_long = self._history.has_skipped or self._elapsed > _SIDE_LOOP_SECONDS
        return bool(self._feeding) or self._is_outer or (self._is_repetitive and is_long)

    def _skip(self) -> bool:
        dues = [own.iterations_until_due(self.position) for own in self._progress.values()]
        # One iteration moves the counters on, and the next meets the condition.
        due, left = min(dues, default=math.inf) - 2, self._left()
        count = min(due, left)
        if count < 1 or count * self._seconds < _BRIEF_SECONDS or self._awaits_update(due < left):
            return True
        horizon = min(left, max(filter(math.isfinite, dues), default=math.inf))
        if not self._is_outer and not self._knows_growth(left if left < math.inf else horizon):
            return True
        if count < math.inf:
            self._skipped_blindly |= left == math.inf and not (self.items or self._is_outer)
            count = min(count, self._until_reading(count, left if left < math.inf else horizon))
            self._advance(self._stride(math.ceil(count - 1e-6)))
            return True
        if self.items is None or self._restarted:
            # It may be an episode, which ends by itself.
            is_endless = self._history.was_ended or self._elapsed > _ENDLESS_SECONDS
            return not (self._has_steps and is_endless and self._end())
        passed = self.items.pass_over(math.inf)
        if self.items.is_endless:
            return not self._end()
        self._account_for(passed)
        self._passed_all = True
        return True

    def _end(self) -> bool:
        self._history.was_ended = True
        self._state.is_endless |= self._has_steps
        return True

    def _left(self) -> float:
        """How many iterations may be skipped so that the last still runs."""
        left = self.items.left if self.items else math.inf
        if not (self.is_fed and left < math.inf):
            for epoch, batches in self._drawn().items():
                left = min(left, self._batches_left(epoch) // batches)
        elif self._state.tries_short_batches:
            # A wrapper that reads a batch ahead gives the last one an iteration later.
            left -= any(self._batches_left(epoch) == left - 1 for epoch in self._drawn())
        return left - 1

    def _drawn(self) -> dict[Epoch, float]:
        """The batches that an iteration takes from each loader whose end is still to be met."""
        plain, still_open = self._iterations.plain(), self._state.open_epochs
        epochs = (e for e in self._feeding.values() if e.loader not in self._restarted)
        # A thread reads at its own pace.
        drawn = {
            epoch: 1
            if epoch.number in self._state.read_in_background
            else plain.get(Batches(epoch.number))
            for epoch in epochs
            if epoch.batches and epoch.number in still_open
        }
        return {epoch: batches for epoch, batches in drawn.items() if batches}

    def _batches_left(self, epoch: Epoch) -> float:
        return (epoch.batches or math.inf) - self._state.ledger.done[Batches(epoch.number)]

    def _awaits_update(self, stops_at_condition: bool) -> bool:
        """Counters that move with the updates show their pace only after two of them."""
        is_early = self._state.ledger.done[UPDATES] < 2 and self._state.passes < _MOST_ACCUMULATED
        is_training = self._has_steps and bool(self._state.watcher.trains)
        return is_training and is_early and not stops_at_condition

    def _until_reading(self, count: float, horizon: float) -> float:
        """A rate that the program computes is read at the same shares of a loop's first run,
        whatever its length."""
        is_wanted = self._has_steps and self._state.rates.is_computed and not self._is_outer
        if not is_wanted or self._history.runs or horizon == math.inf:
            return math.inf
        if self.position + count > self._expected_length:
            self._expected_length = self.position + horizon + 2
        stretch = max(1.0, self._expected_length / _RATE_READINGS)
        return stretch - self.position % stretch

    def _stride(self, count: int) -> int:
        """Later epochs may differ in ways that no condition shows, so some of them run too."""
        wanted = _EPOCHS_BETWEEN - self._epochs_between
        if not self._is_outer or wanted <= 0 or not self._state.has_spare_time:
            return count
        self._epochs_between += 1
        return count // (wanted + 1)

    def _knows_growth(self, iterations: float) -> bool:
        state, held = self._state, self._held
        if self._history.growth is not None:
            return True
        iterations = min(iterations, 10**6)
        matters = max(_LEAST_RISE, _RISE_SHARE * (state.watcher.peak_bytes() or 0) / iterations)
        in_bursts = any(e.number in state.read_in_background for e in self._feeding.values())
        is_possible = in_bursts or growth.may_rise(held, matters)
        has_time = len(held) < _MOST_READINGS and self._elapsed < _GROWTH_SECONDS
        if is_possible and (has_time or len(held) < growth.LEAST_READINGS):
            return False
        rise = growth.steady_rise(held, in_bursts)
        self._history.growth = rise if rise > matters else 0.0
        if self._history.growth and self._has_steps and state.watcher.trains:
            state.unreached.append(f"memory was still rising in the loop{state.within(self._site)}")
        return True

    def _advance(self, count: int) -> None:
        if count < 1:
            return
        items, drawn = self.items, self._drawn()
        if items and items.is_cheap and not self.is_fed:
            count = items.pass_over(count)
        elif items:
            items.pretend_to_pass(count)
        if not (items and self.is_fed and items.length is not None):
            for epoch, batches in drawn.items():
                self._state.watcher.skip_batches(epoch, round(count * batches))
        self._account_for(count, drawn)

    def _account_for(self, count: int, drawn: dict[Epoch, float] | None = None) -> None:
        state, ledger, history = self._state, self._state.ledger, self._history
        skipped = self._iterations.skipped(count, self.position, ledger.phase)
        for epoch, batches in (drawn or {}).items():
            skipped[Batches(epoch.number)] = count * batches
            state.shortened.add(epoch.number)
            is_at_end = self._batches_left(epoch) - count * batches <= batches
            if is_at_end and skipped.get(PASSES) and not state.tries_short_batches:
                # The batch that runs last is a full one, and stands for the short one.
                lacking = (
                    _missing_share(epoch) * skipped[PASSES] / (count * batches * len(drawn or ()))
                )
                skipped[PASSES] -= lacking
                skipped[ledger.phase] -= lacking
        ledger.add_skipped(skipped)
        for own in self._progress.values():
            own.skip(self.position, count)
        self.position, history.has_skipped = self.position + count, True
        if self._has_steps:
            state.skips += 1
            state.rates.note_skip()
        else:
            state.has_shortened_evaluation = ledger.has_other_work = True
        if history.growth and not (self._has_steps and state.watcher.trains):
            # What was gathered is in the peak; joining it takes as much again.
            copies = 1 + state.sites[self._site].joins_outputs
            not_run = self.position - self._iterations.count
            state.gathered_bytes = max(state.gathered_bytes, copies * history.growth * not_run)

    def _note_counts(self) -> None:
        done = combined((1, self._state.ledger.done), (-1, self._done_at_start))
        updates, passes = (done.get(key, 0) / (self.position + 1) for key in (UPDATES, PASSES))
        paced = [
            ("every" if c.is_periodic else "at", c.limit, own.pace, c.site)
            for c, own in self._progress.items()
            if own.pace
        ]
        if self.items and isinstance(self.items.source, range) and self.items.source.step == 1:
            paced.append(("length", self.items.source.stop, 1, self._site))
        for role, value, pace, site in paced if updates else ():
            # Beyond these it counts epochs, or samples.
            if updates / 4 < pace < 1.5 * max(passes, updates):
                unit = "batches" if pace > 1.5 * updates else "updates"
                self._state.counts.add(StepCount(role, value, unit, self._state.sites[site].where))

    def _make_up_for_early_stop(self) -> None:
        """Shortened epochs may look like a lack of progress. The real run is taken to go on."""
        state = self._state
        dues = {c: own.iterations_until_due(self.position) for c, own in self._progress.items()}
        targets = (due for condition, due in dues.items() if not condition.is_periodic)
        left = self.items.left if self.items else max(filter(math.isfinite, targets), default=0)
        if state.passes in state.reached.values() or not 1 <= left < math.inf:
            return
        state.has_stopped_early = True
        state.ledger.add_skipped(
            self._iterations.skipped(int(left), self.position, state.ledger.phase)
        )
        if any(due < left - 1 for due in dues.values()):
            state.unreached.append(
                f"the loop{state.within(self._site)} stopped before its last epoch"
            )


def _missing_share(epoch: Epoch) -> float:
    """How much of a batch the epoch's last one lacks."""
    if not epoch.batch_size or epoch.drops_last:
        return 0.0
    return -epoch.left_over % epoch.batch_size / epoch.batch_size
