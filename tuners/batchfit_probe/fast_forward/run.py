"""Follows a program's events while it is fast-forwarded, and sums the run up."""

from __future__ import annotations

import ast
import builtins
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from statistics import median_high
from types import ModuleType

from batchfit_probe.fast_forward.agreeing import Agreement
from batchfit_probe.fast_forward.hooks import Hooks
from batchfit_probe.fast_forward.last_batches import LastBatches
from batchfit_probe.fast_forward.ledger import (
    OTHER_SECONDS,
    PASSES,
    UPDATES,
    Batches,
    Ledger,
    Phase,
)
from batchfit_probe.fast_forward.loop import WITH_DATA, WITHIN_DATA
from batchfit_probe.fast_forward.messages import FastForwardPlan, RunSummary
from batchfit_probe.fast_forward.rewriting import HOOKS, Rewriter
from batchfit_probe.fast_forward.state import RunState
from batchfit_probe.hooks import after_import
from batchfit_probe.loops import events
from batchfit_probe.loops.averaging import AverageWatch
from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.cutting import cut
from batchfit_probe.loops.rates import RateTrace
from batchfit_probe.loops.watcher import RunListener, Watcher
from batchfit_probe.protocol.messages import Failure

# The first events tell how many samples a pass stands for.
_KEPT_EVENTS = 4000
# A program that imports one of these counts its steps in an environment.
_ENVIRONMENTS = ("gym", "gymnasium", "dm_env", "envpool", "pettingzoo")
_PARTS = (
    "start",
    "training",
    "inference",
    "validation",
    "saving",
    "longest_samples",
    "all_epochs",
    "end",
)
# The first steps end with the pass after the first update, or with this one.
_FIRST_PASSES = 16
# Inputs have a new size once it has lasted this many passes.
_STEADY_PASSES = 3
_MOST_RATES = 64


class FastForward:
    """Make it on the program's thread, before the program starts. `record` takes its events."""

    def __init__(
        self, watcher: Watcher, plan: FastForwardPlan, agreement: Agreement | None = None
    ) -> None:
        self._watcher, self._rewriter = watcher, Rewriter()
        self._ledger = Ledger(watcher.clock.now, plan.step_seconds)
        self._rates = RateTrace(self._ledger.done, PASSES)
        self._state = RunState(
            watcher,
            self._ledger,
            self._rates,
            self._rewriter.sites,
            time.monotonic() + plan.spare_seconds,
            plan.shortens_evaluations,
            plan.tries_short_batches,
            agreement,
        )
        self._hooks = Hooks(self._state)
        self._events: list[events.Event] = []
        # Of the passes among those, by their places.
        self._phases: dict[int, tuple[Phase, float]] = {}
        # The updates and the passes that had really run by then.
        self._at_last_update = 0, 0
        self._covers = {"start"}
        self._peak, self._first_peak, self._peaks_in_validation = 0, 0, False
        self._modules: set[int] = set()
        self._trainable = 0
        self._batch_size, self._share = plan.batch_size, 1.0
        self._axis: int | None = None
        # The shapes of this pass's first call, of the latest passes', and the last that lasted.
        self._shapes: Hashable = None
        self._recent_shapes: list[Hashable] = []
        self._steady_shapes: Hashable = None
        setattr(builtins, HOOKS, self._hooks)
        self._averages = AverageWatch(watcher.weight_copies)
        self._ends = LastBatches(self._state)
        watcher.see_whole_run(
            RunListener(
                self._rates,
                self._note_side_batch,
                self._ends.evaluated.add,
                self._ends.short_size,
                plan.tries_short_batches,
                plan.scan_seconds,
            )
        )
        for name in watcher.loop_modules:
            after_import(name, self._rewrite_library)

    def rewrite(self, tree: ast.Module, shown_as: str) -> ast.Module:
        """For each of the project's own files."""
        with self._watcher.clock.stopped():
            return self._rewriter.rewrite(tree, shown_as)

    def record(self, event: events.Event) -> None:
        state, ledger = self._state, self._ledger
        if len(self._events) < _KEPT_EVENTS:
            self._events.append(event)
        if isinstance(event, events.Fetched):
            state.open_epochs[event.epoch.number] = event.epoch
            state.fetches += not event.in_background
            if event.in_background:
                state.read_in_background.add(event.epoch.number)
            ledger.done[Batches(event.epoch.number)] += 1
        elif isinstance(event, events.EpochOpened | events.EpochClosed):
            state.open_epochs.pop(event.epoch.number, None)
            if isinstance(event, events.EpochClosed) and event.is_exhausted:
                state.exhausted.add(event.epoch.number)
            ledger.has_other_work = True
            self._ends.record(event)
        elif isinstance(event, events.Forward):
            self._note_call(event)
        elif isinstance(event, events.Backward):
            self._note_pass()
        elif isinstance(event, events.Updated):
            ledger.done[UPDATES] += 1
            self._at_last_update = self._at_last_update[0] + 1, state.passes
            if not event.is_skipped:
                with self._watcher.clock.stopped():
                    self._averages.note_update()
        elif isinstance(event, events.Saved):
            ledger.has_other_work = True
            state.saving_interval = state.due_interval
            self._covers.add("saving")

    def summary(self, counting: Counting, failure: Failure | None) -> RunSummary:
        """`failure` is one of the `OBSTACLES`, if the program has not come to its end."""
        state, ledger = self._state, self._ledger
        ending, obstacle = _ending(failure)
        ledger.has_other_work = True
        ledger.settle()
        is_known = not obstacle and not state.is_endless
        samples, step_factor = ledger.totals(self._samples_per_pass(counting))
        peak, saving = self._watcher.peak_bytes(), state.saving_interval
        covers = self._covers | self._watcher.covers
        if not obstacle:
            covers |= {"end"} if state.has_stopped_early else {"all_epochs", "end"}
        return RunSummary(
            samples=(round(samples) or None) if is_known else None,
            updates=(round(self._all_updates()) or None) if is_known else None,
            other_seconds=ledger.done[OTHER_SECONDS],
            step_factor=step_factor,
            bound=self._bound(),
            counts=sorted(state.counts, key=lambda count: (count.role, count.value, count.where)),
            covers=[part for part in _PARTS if part in covers],
            ending=ending,
            unreached=[obstacle] if obstacle else list(dict.fromkeys(self._signs())),
            needs_whole_evaluations=bool(obstacle) and state.has_shortened_evaluation,
            peak_memory_bytes=peak,
            later_bytes=max(0, (peak or 0) - self._first_peak) if self._first_peak else 0,
            gathered_bytes=round(state.gathered_bytes),
            peaks_in_validation=self._peaks_in_validation,
            batches_run=state.passes,
            rates=self._watcher.first_rates[:_MOST_RATES],
            optimizer_updates=[round(count) for count in self._rates.updates()],
            averages_weights=self._averages.is_found,
            evaluated_samples=min(self._ends.evaluated, default=None),
            rate_curves=self._rates.curves() if is_known else [],
            last_saved_at=state.sites[saving.site].where if saving else None,
        )

    def _all_updates(self) -> float:
        """Where no condition shows them, skipped steps update as often as those that ran."""
        done, (updates, passes) = self._ledger.done, self._at_last_update
        if self._watcher.accumulates_unseen and passes:
            return done[PASSES] * updates / passes
        return done[UPDATES]

    def _rewrite_library(self, module: ModuleType) -> None:
        with self._watcher.clock.stopped():
            self._rewriter.rewrite_library(module)

    def _note_call(self, call: events.Forward) -> None:
        state = self._state
        state.activity += 1
        state.graphs += call.has_gradients
        state.shapes = call.shapes
        if call.has_gradients or not self._watcher.trains:
            self._modules.add(call.module)
            self._shapes = self._shapes or self._without_batch(call)
        if not self._watcher.trains:
            self._note_pass()
        elif not (call.has_gradients and call.in_training_mode) and self._ledger.has_other_work:
            self._note_side_batch()
        elif not (call.has_gradients or call.in_training_mode) and call.module in self._modules:
            self._covers.add("validation")  # on all of its data at once, with no loader

    def _without_batch(self, call: events.Forward) -> Hashable:
        """Its inputs' shapes. An epoch's last batch may be short, and counts for as much."""
        first = call.shapes[0][:2] if call.shapes else ()
        if self._batch_size in first:
            self._axis = first.index(self._batch_size)
        has_axis = self._axis is not None and self._axis < len(first)
        self._share = min(1.0, first[self._axis or 0] / self._batch_size) if has_axis else 1.0
        return tuple(shape[1:] for shape in call.shapes)

    def _note_side_batch(self) -> None:
        self._state.activity += 1
        self._ledger.has_other_work = True
        if self._state.passes:
            self._covers.add("validation")
        self._note_peak(in_validation=True)

    def _note_pass(self) -> None:
        self._state.activity += 1
        self._state.passes += 1
        self._state.due_interval = None
        self._covers.add("training" if self._watcher.trains else "inference")
        with self._watcher.clock.stopped():
            self._note_peak(in_validation=False)
            phase = self._phase()
        self._ledger.note_pass(phase, self._share)
        self._phases.setdefault(len(self._events) - 1, (phase, self._share))

    def _note_peak(self, in_validation: bool) -> None:
        if (peak := self._watcher.shapes.settled_peak_bytes() or 0) > 1.02 * self._peak:
            self._peak, self._peaks_in_validation = peak, in_validation
        is_early = self._ledger.done[UPDATES] <= 1 and self._state.passes <= _FIRST_PASSES
        if not in_validation and is_early and "validation" not in self._covers:
            self._first_peak = peak

    def _phase(self) -> Phase:
        """Steps are alike until more is trained, another model joins, or the inputs grow."""
        recent = self._recent_shapes = [*self._recent_shapes[1 - _STEADY_PASSES :], self._shapes]
        if len(set(recent)) == 1:
            self._steady_shapes = self._shapes
        self._shapes = None
        self._trainable = max(self._trainable, self._watcher.trainable_parameters())
        return Phase((self._trainable, len(self._modules), self._steady_shapes))

    def _samples_per_pass(self, counting: Counting) -> Callable[[Phase], float]:
        trains, trace = bool(self._watcher.trains), self._events[:]
        # Skips make the updates uneven, so each pass is cut by itself.
        ratios: defaultdict[Phase, list[float]] = defaultdict(list)
        start = 0
        for step in cut(trace, replace(counting, trains=trains, updates_by_hand=trains)).steps:
            own = [self._phases[index] for index in range(start, step.end) if index in self._phases]
            start = step.end
            if own:
                ratios[own[-1][0]].append(step.samples / sum(share for _, share in own))
        usual = median_high([ratio for own in ratios.values() for ratio in own] or [0])
        return lambda phase: median_high(ratios.get(phase) or [usual])

    def _bound(self) -> str | None:
        endings = self._state.endings
        if any(name in sys.modules for name in _ENVIRONMENTS):
            return "environment_steps"
        if endings[WITHIN_DATA]:
            return (
                "steps_per_epoch"
                if endings[WITHIN_DATA] > max(1, endings[WITH_DATA])
                else "updates"
            )
        return "epochs" if endings[WITH_DATA] else None

    def _signs(self) -> list[str]:
        state, signs = self._state, [*self._state.unreached, *self._watcher.unused_parts()]
        for known in self._hooks.conditions.values():
            stuck = (c for c in known.values() if c.is_stuck and not c.measured)
            signs += [
                f"a count{state.within(c.site)} could not be moved on to {c.limit}" for c in stuck
            ]
        if self._watcher.has_frozen_weights():
            idle = self._rewriter.unfreezing - self._hooks.unfrozen
            signs += [
                f"the line that unfreezes weights{state.within(site)} never ran"
                for site in sorted(idle)
            ]
        return signs


def _ending(failure: Failure | None) -> tuple[str, str | None]:
    """How the run ended, and what kept it from its end."""
    if failure is None:
        return "end", None
    cause = failure.message.partition("\n")[0]
    if failure.status == "timeout":
        return "timeout", cause
    return "failed", f"it failed when steps were skipped ({cause})"
