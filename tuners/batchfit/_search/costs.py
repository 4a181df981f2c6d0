"""What a trial costs beside its steps, learnt from the trials so far."""

from __future__ import annotations

import statistics

from batchfit._records.trial import Trial
from batchfit._search import shortcut
from batchfit._search.bench import Point
from batchfit._search.compiling import CompileCosts
from batchfit._search.history import History


class Costs:
    """Seconds to start a probe, to build the model, and to meet a new shape. Each is charged only
    to the trials that will pay it."""

    def __init__(self, history: History) -> None:
        question, self._trials = history.question, history.current
        self._abilities = question.abilities
        # On a GPU the check also runs a smaller batch in two dtypes, and two samples.
        self._check_shapes = 2 * (question.device != "cpu" and self._abilities.checks_numerics)
        shapes: list[float] = []
        builds: list[float] = []
        previous = None
        for trial in history.trials:
            # A confirmation's time includes the numerics check.
            is_usual = trial.purpose != "confirm" and not Point.of(trial).variant.compiles
            if trial.timings and trial.elapsed_seconds and is_usual:
                is_built = trial.startup_seconds is not None or previous != trial.dtype
                (builds if is_built else shapes).append(_set_up(trial, history))
            previous = trial.dtype
        self.new_shape = _typical(shapes or builds)
        self._build = max(0.0, _typical(builds) - self.new_shape)
        starts = [t.startup_seconds for t in history.trials if t.purpose != "confirm"]
        self._restart = _typical([s for s in starts if s]) or self._abilities.restart_seconds
        # Memory that outlives a trial makes the bench replace its probe.
        searched = [t for t in history.trials[1:] if t.purpose in ("search", "finalist")]
        self._restart_chance = _typical([t.startup_seconds is not None for t in searched])
        self.compiler = CompileCosts(history)
        # With a static cache, `generate` compiles in each new process's first call.
        firsts = (t.first_step_seconds or 0 for t in history.timed[:2] if self._abilities.generates)
        self._first_call = max(firsts, default=0.0) * (question.device != "cpu")
        self._feed_seconds = question.policy.feed_seconds * self._abilities.times_loader
        fed = (trial.end_to_end for trial in history.trials if trial.end_to_end)
        self._fed_sample = min((timing.seconds / timing.samples for timing in fed), default=0.0)

    def next_trial(self, point: Point) -> float:
        """For a search trial, in the running probe if that can be kept."""
        latest = self._trials[-1] if self._trials else None
        if latest is None or latest.status not in ("ok", "pruned"):
            return self.new_probe
        if latest.options != dict(point.options):
            return self.new_probe
        build = self._build * (latest.dtype != point.dtype)
        return max(build, self._restart_chance * (self._restart + self._build)) + self.new_shape

    @property
    def new_probe(self) -> float:
        return self._restart + self._build + self.new_shape

    def loader(self, point: Point) -> float:
        """For timing the user's loader, whose start takes about as long as what is then timed."""
        return 2 * max(self._feed_seconds, self._fed_sample * point.batch_size)

    @property
    def confirmation(self) -> float:
        """For the numerics check, and then a newly started process."""
        is_ready = self._abilities.has_spare and all(t.purpose != "confirm" for t in self._trials)
        start = self._abilities.fresh_start_seconds * (not is_ready)
        return start + 2 * self.new_probe + self._check_shapes * self.new_shape + self._first_call


def _set_up(trial: Trial, history: History) -> float:
    step = min(block._spent / block.steps for block in trial.timings)
    known = sum(block._spent for block in trial.timings) + (trial.startup_seconds or 0)
    known += history.question.policy.warm_up_steps * step
    known += shortcut.answering_seconds([trial])
    if trial.latency_ms:
        known += trial.latency_ms.calls * shortcut.call_seconds(trial, step, trial.latency_ms.p50)
    if trial.end_to_end:
        known += 2 * trial.end_to_end.seconds
    return max(0.0, trial.elapsed_seconds - known)


def _typical(values: list[float] | list[bool]) -> float:
    return float(statistics.median_low(values)) if values else 0.0
