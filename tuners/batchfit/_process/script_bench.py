"""The search's bench for a user's own script: each trial starts it anew, in a probe of its own."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Mapping
from dataclasses import replace

from batchfit._descriptor.names import MASKS
from batchfit._descriptor.spec import Spec
from batchfit._process import devices
from batchfit._process.bench import ProbeBench
from batchfit._process.clock import JobClock
from batchfit._process.launcher import Launcher
from batchfit._process.script_arguments import ACCUMULATION, DTYPE
from batchfit._process.script_runs import ScriptRuns
from batchfit._process.script_setup import FIRST_SIZE, ScriptSetup
from batchfit._process.timeouts import timeout
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Purpose
from batchfit._search.bench import Exhausted, Point, Stop
from batchfit._search.history import LONG, NO_ROOM
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import does_not_apply
from batchfit_probe.protocol.messages import Block, DataInfo, Failure, Note, WarmUp, refusal
from batchfit_probe.scripts.messages import ENDED_EARLY, ONLY_INFERS, FirstSteps
from batchfit_probe.serving.script_session import ScriptSession

# How often one trial starts a script again that has come to its end.
_MAX_RESTARTS = 2


class ScriptBench(ProbeBench):
    """Every start checks that the script really took the size, dtype and accumulation."""

    def __init__(
        self, launcher: Launcher, kind: str, clock: JobClock, allowed: list[str] | None = None
    ) -> None:
        super().__init__(launcher, kind, clock, allowed)
        self._setup = ScriptSetup(launcher.job)
        self._runs = ScriptRuns(self.session, self._set_cap)
        # Where a batch shows its size, and its samples for each unit of the flag.
        self._position: int | None = None
        self._scale = 1.0
        self._sizes_followed: set[int] = set()
        # What the script does by itself.
        self._own_dtype: str | None = None
        self._own_accumulation = 1
        self._always_on: set[str] = set()
        # The first start, which is still warm if the first trial wants the same.
        self._waiting: tuple[tuple[Point, int], FirstSteps] | None = None
        self._accumulation, self._restarts, self._blocks = 1, 0, 0

    def load(self) -> DataInfo:
        start = self.elapsed()
        self._setup.threads = self.session.opened.runtime.threads
        try:
            self.data = self._survey()
        except Stop as stop:
            if stop.reason != "time_limit":
                raise
            cause = f"the script ran no step in the {self.clock.limit:.3g} s that the job had"
            fix = "raise limits.time, or set mode: infer if it does not train"
            raise self._runs.out_of_time(cause, fix) from None
        self.abilities = replace(
            self.abilities,
            times_calls=False,
            checks_numerics=False,
            explains=False,
            restart_seconds=self.abilities.restart_seconds + self.elapsed() - start,
        )
        return self.data

    def adapted(self, spec: Spec) -> Spec:
        assert self.data is not None
        setup, size = self._setup, spec.baseline.batch_size or self.data.batch_size
        keys: dict[str, object] = {"mode": "train" if setup.trains else "infer"}
        if not setup.varies(DTYPE):
            keys["dtypes"] = ["as-is"]
        else:
            dtypes = devices.choose_dtypes(spec, self.device)
            plain = [dtype for dtype in dtypes if dtype in ("fp32", "bf16", "fp16")]
            keys["dtypes"] = plain if spec.dtypes == "auto" else dtypes
            keys["baseline.dtype"] = spec.baseline.dtype or self._own_dtype
        asked = setup.options if spec.options in ("auto", []) else spec.options
        keys["options"] = [n for n in asked if setup.trains or not OPTIONS[n].needs_training]
        if setup.varies(ACCUMULATION) and setup.trains and not spec.limits.effective_batch_size:
            if not size:
                fix = "set limits.effective_batch_size"
                raise refusal("no_flag", f"the script's own effective batch is unknown; {fix}")
            keys["limits.effective_batch_size"] = size * self._own_accumulation * spec.world_size
        return Spec.load(spec, keys)

    def command(self, point: Point, accumulation: int) -> str:
        mask = _mask(self.device.kind, self.session.launcher.environment)
        return self._setup.command(point, accumulation, self._allowed is None, mask)

    def amended(self, best: Recommendation) -> Recommendation:
        best = best._replace(command=self.command(Point.of(best), best.accumulation_steps))
        if self._setup.varies(ACCUMULATION) or best.accumulation_steps == self._own_accumulation:
            return best
        steps = best.steps_per_epoch and math.ceil(best.steps_per_epoch / self._own_accumulation)
        return best._replace(accumulation_steps=self._own_accumulation, steps_per_epoch=steps)

    def close(self) -> None:
        self._runs.close()

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        waiting, self._waiting, self._purpose = self._waiting, None, purpose
        self._point, self._accumulation, self._restarts, self._blocks = point, accumulation, 0, 0
        self.code.require_unchanged()
        start = self.elapsed()
        if waiting and waiting[0] == (point, accumulation) and purpose not in LONG:
            first = waiting[1]
            self.session.set_cap(self.memory_budget)
        else:
            first = self._start(point, accumulation, fresh=purpose == "confirm")
            steps = 2 * first.warm_up.first_step_seconds
            self._startup_seconds = max(0.0, self.elapsed() - start - steps)
        self.timeouts.step_seconds.setdefault(point, first.warm_up.first_step_seconds)
        self.timeouts.warm_up_seconds[point] = (
            self._startup_seconds or self.abilities.restart_seconds
        )
        self._is_warm, self._is_metered = True, purpose in LONG or self.meters_every_trial
        self._describe(is_final=purpose == "confirm")
        if self.device.shares_host_memory:
            self.session.watchdog.read_workers()
        peak = self._total(first.warm_up.peak_memory_bytes)
        return replace(first.warm_up, peak_memory_bytes=peak, code_digest=self.code.digest)

    def run(self, steps: int) -> Block:
        assert self._point is not None
        while not (block := self._run(steps)).steps:
            self._setup.is_brief = True
            if self._blocks and self._restarts >= _MAX_RESTARTS * self._is_metered:
                raise Exhausted
            if self._restarts > _MAX_RESTARTS or (self._restarts and not self._blocks):
                raise _too_short("the script ends before a step can be timed")
            self._restarts += 1
            self._start(self._point, self._accumulation)
        self._blocks += 1
        self.notes += self._runs.call(ScriptSession.remarks) if self._blocks == 1 else []
        self.timeouts.step_seconds[self._point] = block.seconds / block.steps
        block = replace(block, peak_memory_bytes=self._total(block.peak_memory_bytes))
        return self._with_host_speed(self.meter.added_to(block) if self._is_metered else block)

    def _run(self, steps: int) -> Block:
        assert self._point is not None
        # It may validate between two steps, for however long, so only the job's time bounds it.
        with self.session.watching(self.meter.restart() if self._is_metered else lambda: None):
            return self._runs.call(ScriptSession.run, steps)

    def _survey(self) -> DataInfo:
        """Run the script as the user does, for its flags and its own settings."""
        setup = self._setup
        try:
            launch, size = setup.as_given(omits=True)
            flags = self._runs.start(launch)
        except Failure as failure:
            # It may require the flag that was left out.
            if failure.code or launch == setup.as_given(omits=False)[0]:
                raise _for_good(failure) from None
            launch, size = setup.as_given(omits=False)
            try:
                flags = self._runs.start(launch)
            except Failure as again:
                raise _for_good(again) from None
        setup.choose(flags)
        size = size if setup.took_given_size() else None
        own = None if size else setup.own_value("{batch_size}")
        self._own_accumulation = setup.own_value(ACCUMULATION) or 1
        try:
            first = self._first_steps(size or own)
        except Failure as failure:
            if failure.code == ONLY_INFERS and setup.trains:
                setup.trains = False
                return self._survey()
            if failure.code == ENDED_EARLY and setup.can_lengthen() and (size or own):
                setup.is_brief = True
                return self._survey()
            if failure.status not in (*NO_ROOM, "unsupported", "possibly_oom", "size_limit"):
                raise _for_good(failure) from None
            # The search finds a size that works, and the first of them tells the rest.
            setup.is_brief |= failure.code == ENDED_EARLY
            return DataInfo(batch_size=own)
        return self._learn(first, size or own, is_own=not size)

    def _learn(self, first: FirstSteps, size: int | None, is_own: bool) -> DataInfo:
        setup = self._setup
        if not first.trains and self._job["mode"] == "train":
            self.notes.append(
                Note("inference", "The script trains nothing, so inference was timed.")
            )
        if setup.trains is None:
            setup.trains = first.trains
        self._own_dtype = first.dtype
        if not setup.own_value(ACCUMULATION):
            self._own_accumulation = first.batches_per_update
        if size and _is_plain(first, size):
            self._position = first.position
            self._sizes_followed.add(size)
            dtype = first.dtype if setup.varies(DTYPE) else "as-is"
            accumulation = self._own_accumulation if setup.varies(ACCUMULATION) else 1
            # It ran with the script's own choice of options, which need not be none.
            if not setup.options:
                self._waiting = (Point(size, dtype or "as-is"), accumulation), first
        else:
            size = self._calibrate(first, size)
        is_counted = self._scale == 1 and first.position == self._position
        # A batch that falls short of the flag holds all that there is.
        most = None if first.holds(size) or first.batch_size > size else first.batch_size
        return DataInfo(
            (first.dataset_size or most) if is_counted else None,
            drops_last=first.drops_last,
            batch_size=size if is_own else None,
        )

    def _calibrate(self, first: FirstSteps, size: int | None) -> int:
        """Find the axis that follows the flag, from a smaller batch. Returns the first's size."""
        unseen = [n for n in (FIRST_SIZE, 4, *range(2, 64)) if n not in (size, *first.lengths)]
        other = next((n for n in unseen if n < first.batch_size), min(unseen))
        self._position, self._waiting = None, None
        dtype = (self._own_dtype or "fp32") if self._setup.varies(DTYPE) else "as-is"
        self._runs.start(self._setup.at(Point(other, dtype), 1))
        try:
            second = self._first_steps(other)
        except Failure as failure:
            raise _for_good(failure) from None
        pairs = list(enumerate(zip(first.lengths, second.lengths, strict=False)))
        changed = [(index, a, b) for index, (a, b) in pairs if a != b and a and b]
        following = [found for found in changed if second.holds(other, found[2])] or [
            (index, a, b)
            for index, a, b in changed
            if (
                a * other == b * size if size else index <= 1 and max(b, other) % min(b, other) == 0
            )
        ]
        if not following:
            name, given = self._setup.flag_name(), f"with {size}" if size else "by default"
            raise refusal(
                "flag_ignored",
                f"{name} changes nothing: the script's batches are the same {given} and with "
                f"{other}. Make the script take its size from that argument, and not from a "
                "constant or a settings file; or name another, as in `-- --bs '{batch_size}'`",
            )
        self._position, length, other_length = following[0]
        self._scale = 1 if second.holds(other, other_length) else other_length / other
        self._sizes_followed |= {other, own := max(1, round(length / self._scale))}
        return size or own

    def _start(self, point: Point, accumulation: int, fresh: bool = False) -> FirstSteps:
        size, dtype, setup = point.batch_size, point.dtype, self._setup
        try:
            self._runs.start(setup.at(point, accumulation), fresh)
            with self.session.watching(timeout(self.timeouts.first_step(point))):
                first = self._first_steps(size)
        except Failure as failure:
            self.code.require_unchanged()
            if failure.code != ENDED_EARLY:
                raise
            can_lengthen, setup.is_brief = setup.can_lengthen(), True
            if not can_lengthen:
                raise _too_short(failure.message) from None
            return self._start(point, accumulation)
        if self._position is None and _is_plain(first, size):
            self._position = first.position
        if self._position is None or not first.holds(size * self._scale):
            if len(self._sizes_followed) < 2:
                known = self._position
                self._calibrate(first, size)
                if known is None or known != self._position or self._scale != 1:
                    return self._start(point, accumulation)
            cause = f"the script's batches held {first.batch_size} samples, not {size}"
            raise Failure("unsupported", f"{cause}, probably because it has no more")
        self._sizes_followed.add(size)
        self._require_settings(first, dtype, accumulation)
        self._require_options(first, dict(point.options))
        return first

    def _require_options(self, first: FirstSteps, on: Mapping[str, bool | int]) -> None:
        # Whether a compiled model saves memory cannot be seen.
        self._always_on |= {n for n in first.options if n not in on and not OPTIONS[n].saves_memory}
        for name in on:
            flag = self._setup.flag_name(f"{{{name}}}")
            if name in self._always_on:
                raise does_not_apply(f"the script uses it also when {flag} is off")
            if name not in first.options:
                raise Failure(
                    "unsupported", f"{flag} took no effect: {OPTIONS[name].without_effect}"
                )

    def _require_settings(self, first: FirstSteps, dtype: str, accumulation: int) -> None:
        setup, ran = self._setup, first.dtype or "as-is"
        alike = {ran, ran.removesuffix("-true"), "fp32" if ran == "tf32" else ran}
        if setup.varies(DTYPE) and dtype not in alike:
            message = (
                f"the script computed in {ran} when {setup.flag_name(DTYPE)} asked for {dtype}"
            )
            raise Failure("unsupported", message)
        # An epoch's end may force an update, but never several batches where one was asked for.
        is_ignored = first.batches_per_update == 1 < accumulation and not first.dataset_size
        if first.dataset_size and first.dataset_size >= 3 * accumulation * first.batch_size:
            is_ignored = first.batches_per_update < accumulation
        if setup.varies(ACCUMULATION) and first.trains and is_ignored:
            name, count = setup.flag_name(ACCUMULATION), first.batches_per_update
            cause = f"the script updates after {count} batch(es) when {name} is {accumulation}"
            raise refusal("flag_ignored", f"{cause}; check that this is its flag for accumulation")

    def _first_steps(self, size: int | None) -> FirstSteps:
        return self._runs.call(ScriptSession.first_steps, size, self._position)

    def _describe(self, is_final: bool) -> None:
        found = self._runs.call(ScriptSession.describe)
        if self.model:
            # Only the models that have run are counted, and a longer trial may see more of them.
            found = replace(found, parameters=self.model.parameters)
        self.code.note(found)
        model = found if is_final or not self.model else self.model
        self.model = replace(self.code.described(model), batch_flag=self._setup.flag_name())


def _is_plain(first: FirstSteps, size: int) -> bool:
    """Whether the size shows where it cannot be by chance, such as an image's width."""
    is_likely = first.position == 0 or (not first.lengths[0] and first.position <= 2)
    return first.holds(size) and is_likely


def _mask(kind: str, environment: Mapping[str, str]) -> list[str]:
    """The probe saw one card or none, and the real run must see the same."""
    name = MASKS.get(kind, "CUDA_VISIBLE_DEVICES")
    has_cards = kind in MASKS or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
    if not has_cards or name not in environment:
        return []
    return [f"{name}={shlex.quote(environment[name] if kind in MASKS else '')}"]


def _too_short(cause: str) -> Failure:
    return Failure("unsupported", f"{cause}; give it more epochs, steps or data")


def _for_good(failure: Failure) -> Failure:
    """The script fails as the user runs it, so no other size is worth trying."""
    if failure.status in ("error", "crashed"):
        failure.code = failure.code or "script_failed"
    return failure
