"""The search's bench, on real probes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Concatenate, ParamSpec, TypeVar

from batchfit._descriptor.spec import Spec
from batchfit._process.clock import JobClock
from batchfit._process.code_version import CodeVersion
from batchfit._process.host import available_memory
from batchfit._process.host_noise import allows_one_size, host_speed
from batchfit._process.launcher import Launcher
from batchfit._process.meters import Meter
from batchfit._process.session import ProbeSession
from batchfit._process.timeouts import Timeouts, timeout
from batchfit._records.base import Message
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Purpose
from batchfit._search.bench import Abilities, Point, Remarks
from batchfit._search.history import LONG
from batchfit._units import MIB
from batchfit_probe.numerics.agreement import has_reference
from batchfit_probe.protocol.messages import (
    KILLED,
    POSSIBLY_OOM,
    Block,
    DataInfo,
    DeviceInfo,
    Failure,
    Feed,
    LoaderSettings,
    ModelInfo,
    Note,
    Validated,
    WarmUp,
)
from batchfit_probe.serving.session import Session

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Memory that outlives a trial would count against the next, so beyond this the probe is replaced.
# A card is allowed more, because each new shape loads kernels that any process would hold.
_HOST_RESIDUE, _CARD_RESIDUE = 48 * MIB, 192 * MIB
# A card that was left idle this long has lowered its clock, and needs so much work to raise it.
_IDLE_SECONDS, _RAMP_SECONDS = 0.5, 0.3
# A comparison with fp32 on this many samples says as much as one on the whole batch.
_ENOUGH_SAMPLES = 8


class ProbeBench:
    """Runs trials in a probe, which it keeps for the next trial while that is safe."""

    # Set by `open`.
    device: DeviceInfo
    abilities: Abilities
    meter: Meter
    memory_budget: int
    _free_memory: int

    def __init__(
        self, launcher: Launcher, kind: str, clock: JobClock, allowed: list[str] | None = None
    ) -> None:
        """`allowed` are a service's code folders."""
        self.clock, self.elapsed, self.until = clock, clock.elapsed, clock.until
        self.session = ProbeSession(launcher, kind, clock.check)
        self.notes = self.session.notes
        self.timeouts = Timeouts(clock)
        self.data: DataInfo | None = None
        self.model: ModelInfo | None = None
        self.code = CodeVersion(launcher.job["root"], launcher.job["interpreter"])
        self.meters_every_trial = False
        self._job = launcher.job
        self._purpose: Purpose | None = None
        self._allowed = allowed
        # The point of the latest trial, and whether the running probe has it warmed up.
        self._point: Point | None = None
        self._is_warm = self._is_metered = False
        self._residues: dict[str, int] = {}
        self._startup_seconds: float | None = None
        # The dtype in which the running probe's model was described.
        self._described: str | None = None
        self._last_block_ended = -math.inf

    def open(self, host_memory: int, limit: int | None = None) -> None:
        """Start the first probe, and learn the device and the budget from it."""
        start = self.elapsed()
        self.session.start()
        seconds, forks = self.elapsed() - start, self.session.launcher.forks
        self.abilities = Abilities(
            has_spare=self.session.launcher.has_spare,
            fresh_start_seconds=seconds,
            # A fork is quick, but has to make a card's context anew.
            restart_seconds=self.session.opening_seconds if forks else seconds,
        )
        self.device = device = self.session.opened.device
        self.meter = Meter(device)
        free = device.free_memory_bytes or device.total_memory_bytes or host_memory
        self._free_memory = min(free, host_memory) if device.shares_host_memory else free
        self.memory_budget = min(limit or self._free_memory, self._free_memory)

    def load(self) -> DataInfo:
        self._set_cap()
        self.data = self.session.call(Session.load, self._job, self._allowed, self.data)
        self.abilities = replace(self.abilities, times_loader=bool(self.data.loader))
        return self.data

    def adapted(self, spec: Spec) -> Spec:
        """The descriptor, with what only `load` could tell."""
        return spec

    def amended(self, best: Recommendation) -> Recommendation:
        """The answer, with what only this kind of bench knows."""
        return best

    def close(self) -> None:
        self.session.close()

    @property
    def point(self) -> Point | None:
        """The point that the running probe has warmed up."""
        return self._point if self._is_warm and self.session.is_running else None

    def take_remarks(self) -> Remarks:
        warnings = tuple(Message(**vars(note)) for note in dict.fromkeys(self.notes))
        seconds, self._startup_seconds = self._startup_seconds, None
        self.notes.clear()
        return Remarks(warnings, seconds)

    def reserved_bytes(self) -> int | None:
        # DistributedDataParallel keeps a second copy of the gradients in its buckets.
        is_shared = self._job["world_size"] > 1 and self._job["mode"] == "train"
        return self.model.trainable_bytes if self.model and is_shared else None

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        self._purpose = purpose
        if purpose in LONG or purpose == "option":
            # An allocator that has seen a larger batch would flatter it.
            self.close()
        try:
            result = self._warm_up(point, accumulation, fresh=purpose == "confirm")
        except Failure:
            # A file that was saved half-edited is no limit of the batch size.
            self.code.require_unchanged()
            raise
        self._is_metered = purpose in LONG or self.meters_every_trial
        if self._described != point.dtype or purpose == "confirm":
            self._describe(is_final=purpose == "confirm")
            self._described = point.dtype
        if self.device.shares_host_memory:
            self.session.watchdog.read_workers()
        peak = self._total(result.peak_memory_bytes)
        return replace(result, peak_memory_bytes=peak, code_digest=self.code.digest)

    def run(self, steps: int) -> Block:
        was_idle = self.elapsed() - self._last_block_ended > _IDLE_SECONDS
        block = self._run(steps)
        seconds = block.spent_seconds or block.seconds
        if was_idle and self.device.kind != "cpu" and seconds < _RAMP_SECONDS:
            self._run(math.ceil(block.steps * (_RAMP_SECONDS / seconds - 1)))
            block = self._run(steps)
        self._last_block_ended = self.elapsed()
        return self._with_host_speed(block)

    def _with_host_speed(self, block: Block) -> Block:
        """A regression check and an option's turns allow for it."""
        is_compared = allows_one_size(self._job) or self._purpose == "option"
        is_wanted = is_compared and self.device.kind == "cpu"
        return replace(block, host_speed=host_speed()) if is_wanted else block

    def _run(self, steps: int) -> Block:
        assert self._point is not None
        with (
            self.session.watching(timeout(self.timeouts.steps(self._point, steps))),
            self.session.watching(self.meter.restart() if self._is_metered else lambda: None),
        ):
            block = self.session.call(Session.run, steps)
        self.timeouts.step_seconds[self._point] = (
            block.spent_seconds or block.seconds
        ) / block.steps
        block = replace(block, peak_memory_bytes=self._total(block.peak_memory_bytes))
        # The counters would show the shortcut, not the call that it stands for.
        return self.meter.added_to(block) if self._is_metered and not block.spent_seconds else block

    def calls(self, count: int) -> list[float]:
        assert self._point is not None
        allowed = self.timeouts.calls(self._point, count)
        with self.session.watching(timeout(allowed)):
            seconds = self.session.call(Session.calls, count, available_memory())
        self.timeouts.call_seconds[self._point] = max(seconds)
        return seconds

    def feed(self, settings: LoaderSettings | None, seconds: float) -> Feed:
        """Steps from the user's loader, as given or with these settings."""
        self.session.watchdog.begin_trial()
        try:
            with self.session.watching(self.meter.restart()):
                return self.meter.added_to(self.session.call(Session.feed, settings, seconds))
        except Failure as failure:
            # Those who time the loader go on without it, so the user must hear of it here.
            if failure.status == "error":
                cause = f"Your loader failed while it was timed: {failure.message.rstrip('.')}."
                effect = "Mend that and tune again: the bottleneck and the advice may be wrong."
                self.notes.append(Note("loader_failed", f"{cause} {effect}"))
            raise

    def validate(self, size: int, seconds: float) -> Validated:
        """A trainer's evaluation, in the probe that has just trained."""
        self.session.watchdog.begin_trial()
        found = self.session.call(Session.validate, size, seconds)
        return replace(found, peak_memory_bytes=self._total(found.peak_memory_bytes))

    def ask(
        self, op: Callable[Concatenate[Session, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        """One of the measurements that explain an answer."""
        if not self.session.is_running:
            self._begin(self._point)
        self._is_warm &= op is not Session.matmul_flops  # it releases the batch
        return self.session.call(op, *args, **keys)

    def loader_fitted(self, target: float) -> bool:
        """Whether the latest loader kept within `target`, or for a card, half the host's memory."""
        if self.device.shares_host_memory:
            return (self._total(0) or 0) <= target
        return self.session.watchdog.least_available > self.session.watchdog.available_at_start / 2

    def on_cpu(self, seconds: float) -> ProbeBench:
        """A bench for the same job on the CPU, which takes this one's place for so long."""
        self.close()
        clock = JobClock(seconds, self.clock.is_cancelled)
        other = ProbeBench(self.session.launcher, "cpu", clock, self._allowed)
        other.data = self.data
        return other

    def check(self, point: Point, reference_size: int) -> None:
        job = self._job
        is_compared = has_reference(point.dtype, job["compile"]) or job["runtime"] != "native"
        is_compared |= bool(point.options)
        if self.device.kind == "cpu" and not is_compared:
            return  # nothing to compare with, and every trial checks finiteness
        # The reference needs more memory than the run it checks, so it may have to shrink.
        most = max(reference_size, _ENOUGH_SAMPLES)
        smaller = [size for size in (reference_size // 4, 2) if 2 <= size < reference_size]
        low, step = job["limits"]["min_batch_size"], job["limits"]["multiple_of"]
        allowed = (
            math.ceil(max(size, low) / step) * step for size in (most, reference_size, *smaller)
        )
        for size in dict.fromkeys((*(min(size, point.batch_size) for size in allowed), None)):
            self._begin(point)
            try:
                with self.session.watching(timeout(4 * self.timeouts.first_step(point))):
                    self.notes += self.session.call(
                        Session.check, *point[:2], size, dict(point.options)
                    )
            except Failure as failure:
                if failure.status in ("numerics", "timeout", KILLED):
                    raise
                if failure.status in ("oom", "over_budget", POSSIBLY_OOM):
                    continue
                self.notes.append(_partial(f"could not be checked ({failure.message[:200]})"))
                return
            if is_compared and (size or 0) < min(point.batch_size, _ENOUGH_SAMPLES):
                extent = f"on {size} samples only" if size else "on no samples"
                finding = f"are finite, and were compared with fp32 {extent}, as more did not fit"
                self.notes.append(_partial(finding))
            self.close()
            return
        self.notes.append(_partial("could not be checked within the memory budget"))

    def _warm_up(self, point: Point, accumulation: int, fresh: bool) -> WarmUp:
        self._begin(point, fresh)
        start, (size, dtype, options) = self.elapsed(), point
        with self.session.watching(timeout(self.timeouts.first_step(point))):
            result = self.session.call(Session.warm_up, size, dtype, accumulation, dict(options))
        self.timeouts.step_seconds.setdefault(point, result.first_step_seconds)
        self.timeouts.warm_up_seconds[point], self._is_warm = self.elapsed() - start, True
        return result

    def _begin(self, point: Point | None, fresh: bool = False) -> None:
        if point and self.session.options != dict(point.options):
            # Threads and the compiler leave their mark on a process.
            self.close()
            self.session.options = dict(point.options)
        if not self.session.is_running or (self._point and self._has_residue(self._point)):
            self.code.require_unchanged()
            start, self._described = self.elapsed(), None
            self.session.start(fresh)
            self.load()
            self._startup_seconds = self.elapsed() - start
        self._point, self._is_warm = point, False
        self._set_cap()
        self.session.watchdog.begin_trial()

    def _set_cap(self) -> None:
        # Until something has run, only free memory bounds the probe: if nothing fits the budget,
        # the report can then say how much is needed.
        is_final = self.timeouts.step_seconds or self.device.is_capped_once
        self.session.set_cap(self.memory_budget if is_final else self._free_memory)

    def _has_residue(self, ended: Point) -> bool:
        try:
            with self.session.watching(timeout(self.timeouts.steps(ended, 1))):
                residue = self.session.call(Session.release)
        except Failure:
            return True
        if residue is None:
            return False
        least = self._residues[ended.dtype] = min(residue, self._residues.get(ended.dtype, residue))
        return residue - least > (_HOST_RESIDUE if self.device.kind == "cpu" else _CARD_RESIDUE)

    def _describe(self, is_final: bool) -> None:
        """The report shows the model of the confirmation, or else of the first trial."""
        self.code.note(found := self.session.call(Session.describe))
        model = found if is_final or not self.model else self.model
        self.model = replace(self.code.described(model), trainable_bytes=found.trainable_bytes)

    def _total(self, peak: int | None) -> int | None:
        if peak is None or not self.device.shares_host_memory:
            return peak
        return max(peak, self.session.watchdog.own_peak) + self.session.watchdog.workers_peak


def _partial(finding: str) -> Note:
    return Note(
        "numerics_partial",
        f"The results {finding}. Compare a short run's loss with fp32 before relying on them.",
    )
