"""Runs a script as its user does, to learn its settings, what its size counts, and its rhythm."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from batchfit._descriptor.script_processes import may_spawn
from batchfit._process.benches import size_meaning
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_proofs import ScriptProofs
from batchfit._process.benches.script_recipe import ScriptRecipe
from batchfit._process.benches.script_runs import ScriptRuns
from batchfit._process.benches.size_meaning import Meaning
from batchfit._process.settings.base import ACCUMULATION, AS_IS, DTYPE, SIZE, Setting
from batchfit._process.settings.script_refusals import only_defines
from batchfit._records.trial import NO_ROOM
from batchfit._search.bench import Point
from batchfit_probe.loops.counting import Counting
from batchfit_probe.options.base import Loader
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import POSSIBLY_OOM, Block, DataInfo, Failure, refusal
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import ENDED_EARLY, ONLY_INFERS, TOO_SLOW, FirstSteps, Observed
from batchfit_probe.serving.loop_session import LoopSession

# The shares of the job's time that one of the user's steps may take, and looking for work that
# comes every few steps; and the most seconds for the second.
_SLOW_SHARE, _LOOKING_SHARE, _LOOKING_SECONDS = 0.2, 0.1, 4.0
UNSEEN = "your own batch size did not run, so the lines to change were not seen"
_SPARE_BATCHES, _SMALL_FOR_RANKS = 64, 8
_TIMING_SECONDS = 1.2
_SIZE_MAY_HELP = (*NO_ROOM, "unsupported", POSSIBLY_OOM, "size_limit", "timeout")


@dataclass
class OwnRun:
    """What the script does by itself."""

    size: int | None = None
    accumulation: int = 1
    dtype: str | None = None
    has_idle_optimizer: bool = False
    is_too_slow: bool = False
    # The loader that feeds its steps, and why workers would change its data.
    loader: Loader | None = None
    why_no_workers: str | None = None
    # How many GPUs its own mask names.
    visible_gpus: int | None = None


class _FirstStart(NamedTuple):
    # Where the size probably is, and the one that a placeholder had to be given.
    likely_size: Setting | None
    given_size: int | None
    # Or a failure that another size may not have.
    steps: FirstSteps | Failure


class ScriptSurvey:
    """Trials add to what it knows where the user's own size did not run."""

    def __init__(
        self,
        script: ScriptLauncher,
        runs: ScriptRuns,
        job: Job,
        with_workers: Callable[[Block], Block],
    ) -> None:
        """`with_workers` adds the memory of the loader's workers to a block."""
        self._with_workers = with_workers
        self.own = OwnRun()
        self.meaning: Meaning | None = None
        # The sizes that the steps were seen to follow. Two prove the setting.
        self.followed: set[int] = set()
        # The first start's steps, while it is still running and can serve as a trial.
        self.running: FirstSteps | None = None
        self.looked_seconds = 0.0
        # The first start's steps, and those that were timed before a proof had to end it.
        self.first: FirstSteps | None = None
        self.blocks: list[Block] = []
        self._script, self._runs = script, runs
        self._rhythm, self._source = Counting(), job["model"]["source"]
        self._may_have_ranks = bool(job["model"]["launcher"]) or may_spawn(script.program.script)
        self._proofs = ScriptProofs(script, runs, self.counting)
        self.recipe = ScriptRecipe(script, self._proofs, job)

    def counting(self, size: int | None, accumulation: int = 1) -> Counting:
        meaning = self.meaning
        if meaning is None:
            return replace(self._rhythm, expected=size)
        is_plain = size and not (meaning.in_tokens or meaning.whole_updates)
        most = None
        if size and self.own.size and is_plain:
            # A script may accumulate more at a smaller size, to keep its effective batch.
            usual = max(accumulation, self.own.accumulation) * max(1, self.own.size // size)
            most = 4 * usual + _SPARE_BATCHES
        return replace(
            self._rhythm,
            most_accumulated=most,
            expected=round((size or 0) * meaning.scale) if is_plain else size,
            position=meaning.position,
            whole_updates=meaning.whole_updates,
        )

    def run(self, job_seconds: float, wants_rate: bool, wants_count: bool) -> DataInfo:
        """Also finds the settings: the size, and if wanted the learning rate and accumulation."""
        script, own = self._script, self.own
        likely, given, seen = self._watch_own_run(job_seconds, _SLOW_SHARE * job_seconds)
        first, has_room = None, True
        if isinstance(seen, FirstSteps):
            first = seen
        else:
            # The search finds a size that works, and the first of them tells the rest.
            script.is_brief |= seen.code == ENDED_EARLY
            own.is_too_slow, has_room = seen.code == TOO_SLOW, seen.status not in NO_ROOM
        self.first, self._runs.before_next = first, self._time_own_steps
        starts, trains = self._runs.starts, bool(script.trains)
        self.recipe.find(likely, first, wants_rate and trains, wants_count and trains)
        self._runs.before_next = None
        self.running = self.running if self._runs.starts == starts else None
        own.size = None if given else script.own_count(SIZE)
        own.accumulation = script.own_count(ACCUMULATION) or 1
        if not first and (self._may_have_ranks or not (has_room or script.is_placeholder(DTYPE))):
            self._look_at_a_small_size()
        if first is None:
            return DataInfo(batch_size=own.size)
        return self._learn(first, given or own.size, is_own=not given)

    def only_watch(self, job_seconds: float) -> FirstSteps:
        """Looks for no setting."""
        if isinstance(first := self._watch_own_run(job_seconds, None).steps, Failure):
            raise first
        return first

    def notices_division(self, first: FirstSteps, size: int, accumulation: int) -> bool:
        """Whether the script has just shown that it divides its size by its accumulation, or among
        its ranks."""
        script, ranks = self._script, first.pretended_ranks or first.ranks
        if script.shared_by < ranks and first.batch_size == size // ranks:
            script.shared_by = ranks
            return True
        if script.takes_whole_updates or ACCUMULATION not in script.settings or accumulation == 1:
            return False
        script.takes_whole_updates = max(1, size // accumulation) == first.batch_size != size
        return script.takes_whole_updates

    def calibrate(self, first: FirstSteps, size: int | None) -> int:
        """Find what follows the setting, from another size. Returns the size of `first`."""
        script, self.meaning, self.running = self._script, None, None
        dtype = (self.own.dtype or "fp32") if script.is_placeholder(DTYPE) else AS_IS
        # Half of it keeps any ratio whole. The data may end below that, though.
        known = [n for n in (size, first.batch_size) if n]
        others = [n // 2 if n >= 4 else n + 2 for n in known]
        for other in dict.fromkeys(other for other in others if other != size):
            self._runs.start(script.at(Point(other, dtype), 1))
            try:
                second = self._runs.call(LoopSession.first_steps, self.counting(other), None)
            except Failure as failure:
                raise _for_good(failure) from None
            if meaning := size_meaning.from_two(first, size, second, other):
                seen = size if meaning.in_tokens else round(meaning.seen(first) / meaning.scale)
                self.meaning = meaning
                self.followed |= {other, seen or 1}
                return size or seen or 1
        name, given = script.settings[SIZE].where, f"with {size}" if size else "by default"
        if (first.totals, first.lengths) != (second.totals, second.lengths) and not first.is_ragged:
            cause = f"the script's batches do not follow {name} (tried {given} and with {other})"
            fix = "name the flag that is a number of samples, as in `-- --bs '{batch_size}'`"
            raise refusal("flag_ignored", f"{cause}; {fix}")
        raise refusal(
            "flag_ignored",
            f"{name} changes nothing: the script's batches are the same {given} and with "
            f"{other}. Name the place that sets it, as in `-- --bs '{{batch_size}}'` or "
            "`--set model.settings.batch_size=FILE:NAME`",
        )

    def _watch_own_run(self, job_seconds: float, patience: float | None) -> _FirstStart:
        """Gives up on a step that takes `patience` seconds."""
        script, own = self._script, self.own
        self._start_as_given()
        likely, given = self.recipe.likely_size(), script.given_size()
        given = given if likely is script.settings.get(SIZE) else None
        size = given or (by_name.count_of(likely) if likely else None)
        counting = self.counting(size)
        try:
            first = self._runs.call(
                LoopSession.first_steps, counting, patience if size != 1 else None
            )
        except Failure as failure:
            if failure.code == ONLY_INFERS and script.trains:
                script.trains = False
            elif failure.code == ENDED_EARLY and script.can_lengthen():
                script.is_brief = True
            elif failure.status in _SIZE_MAY_HELP:
                return _FirstStart(likely, given, failure)
            else:
                raise self._why_no_steps(failure) from None
            return self._watch_own_run(job_seconds, patience)
        script.trains = first.trains if script.trains is None else script.trains
        own.dtype, own.has_idle_optimizer = first.dtype, first.has_idle_optimizer
        self.running = first
        self._observe(min(_LOOKING_SECONDS, _LOOKING_SHARE * job_seconds))
        return _FirstStart(likely, given, first)

    def _start_as_given(self) -> None:
        script = self._script
        try:
            started = self._runs.start(launch := script.as_given(omits=True))
        except Failure as failure:
            # It may require the flag that was left out.
            if failure.code or launch == (launch := script.as_given(omits=False)):
                raise _for_good(failure) from None
            try:
                started = self._runs.start(launch)
            except Failure as again:
                raise _for_good(again) from None
        script.learn(started.files, flags=started.flags)

    def _why_no_steps(self, failure: Failure) -> Failure:
        idle = (
            only_defines(self._script.program, self._source) if failure.code == "no_steps" else None
        )
        return idle or _for_good(failure)

    def _observe(self, seconds: float) -> None:
        """Whatever fails this late is left for the trials to meet."""
        first, self.running = self.running, None
        with contextlib.suppress(Failure):
            self._take(self._runs.call(LoopSession.observe, 0))
            start = time.monotonic()
            seen = self._runs.call(LoopSession.observe, seconds)
            self.looked_seconds = time.monotonic() - start
            self._rhythm = Counting(
                recurring=seen.recurring, period=seen.period, has_short_epochs=seen.has_short_epochs
            )
            self._take(seen)
            self.running = None if seen.has_ended else first

    def _time_own_steps(self) -> None:
        """So that the baseline needs no second start."""
        start, steps = time.monotonic(), 1
        with contextlib.suppress(Failure):
            if self.running:
                self._runs.call(LoopSession.thaw_heap)
            while self.running and (
                len(self.blocks) < 3 or time.monotonic() - start < _TIMING_SECONDS
            ):
                if not (block := self._runs.call(LoopSession.run, steps)).steps:
                    break
                self.blocks.append(self._with_workers(block))
                steps = math.ceil(_TIMING_SECONDS / 4 * block.steps / block.seconds)
        self.looked_seconds += time.monotonic() - start

    @property
    def dataset_size(self) -> int | None:
        return self.first.dataset_size if self.first else None

    def _look_at_a_small_size(self) -> None:
        """For the lines that a patch needs, where the user's own size does not fit."""
        script = self._script
        # The size may be that of all its ranks together.
        size = _SMALL_FOR_RANKS if self._may_have_ranks else 2
        point = Point(size, "fp32" if script.is_placeholder(DTYPE) else AS_IS)
        with contextlib.suppress(Failure):
            self._runs.start(replace(script.at(point, self.own.accumulation), reads_flags=True))
            first = self._runs.call(LoopSession.first_steps, self.counting(size), None)
            if self.notices_division(first, size, 1) and self.own.size:
                self.own.size //= script.shared_by
            self._take(self._runs.call(LoopSession.observe, 0))
            self.own.dtype = first.dtype

    def _take(self, seen: Observed) -> None:
        self._script.learn(seen.files, outline=seen.outline)
        self.own.loader, self.own.why_no_workers = seen.loader, seen.why_no_workers
        self.own.visible_gpus = seen.visible_gpus

    def _learn(self, first: FirstSteps, size: int | None, is_own: bool) -> DataInfo:
        script, own = self._script, self.own
        if size and self.notices_division(first, size, own.accumulation):
            size = first.batch_size
            if script.shared_by > 1:
                self._proofs.meaning, self._proofs.followed = None, set()
        if size and (meaning := self._proofs.meaning or size_meaning.evident(first, size)):
            self.meaning = meaning
            self.followed |= {size, *self._proofs.followed}
        else:
            size = self.calibrate(first, size)
        assert self.meaning is not None
        meaning, own.size = self.meaning, size
        is_ignored = not (meaning.whole_updates or first.batches_per_update == own.accumulation)
        if is_ignored and not script.is_required(ACCUMULATION):
            # A flag that was only named like it.
            script.settings.pop(ACCUMULATION, None)
        if not script.own_count(ACCUMULATION) and not meaning.whole_updates:
            own.accumulation = first.batches_per_update
        # A batch that falls short of the setting holds all that there is.
        is_all = not meaning.holds(first, size) and meaning.seen(first) < size
        samples = first.dataset_size or (meaning.seen(first) if is_all else None)
        return DataInfo(
            samples if meaning.counts_samples and meaning.position == first.position else None,
            drops_last=first.drops_last,
            batch_size=size if is_own else None,
        )


def _for_good(failure: Failure) -> Failure:
    """The script fails as the user runs it, so no other size is worth trying."""
    if failure.status in ("error", "crashed"):
        failure.code = failure.code or "script_failed"
    return failure
