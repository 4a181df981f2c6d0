"""The search's bench, on real probes."""

from __future__ import annotations

import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._process.launcher import Launcher
from batchfit._process.meters import Meter
from batchfit._process.probe import Probe
from batchfit._process.watchdog import Watchdog
from batchfit._records.trial import Purpose
from batchfit._search.bench import Point, Stop
from batchfit._units import MIB
from batchfit_probe.numerics.agreement import has_reference
from batchfit_probe.protocol.messages import (
    KILLED,
    POSSIBLY_OOM,
    Block,
    DataInfo,
    DeviceInfo,
    Failure,
    ModelInfo,
    Note,
    Runtime,
    WarmUp,
)

# Memory that outlives a trial would count against the next, so beyond this the probe is replaced.
# A card is allowed more, because each new shape loads kernels that any process would hold.
_HOST_RESIDUE, _CARD_RESIDUE = 48 * MIB, 192 * MIB
# Silence is a hang after this many times the expected time, or this share of the job's time.
_HANG_FACTOR, _HANG_SHARE_FIRST_STEP, _HANG_SHARE = 10, 0.25, 0.1


class ProbeBench:
    device: DeviceInfo
    runtime: Runtime
    free_memory: int
    memory_budget: int
    meter: Meter

    def __init__(
        self,
        spec: Spec,
        launcher: Launcher,
        kind: str,
        allowed: list[str] | None,
        started: float,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._spec = spec
        self._launcher = launcher
        self._kind = kind
        self._allowed = allowed
        self._started = started
        self._is_cancelled = is_cancelled
        self._probe: Probe | None = None
        self._is_used = self._is_loaded = self._is_sampling = False
        self._cap: int | None = None
        self._residues: dict[str, int] = {}
        self._point = Point(0, "")
        self._slowest_warm_up = 0.0
        self._step_seconds: dict[Point, float] = {}
        self.data: DataInfo | None = None
        self.model: ModelInfo | None = None
        self.code_digest: str | None = None
        self.notes: list[Note] = []
        self.startup_seconds = 0.0
        self.time_limit = spec.limits.time
        # The point that the running probe has warmed up.
        self.point: Point | None = None
        self._is_metered = False
        self._warm_up_seconds: dict[Point, float] = {}

    def open(self, host_memory: int) -> None:
        """Start the first probe, and learn the device and the budget from it."""
        start = self.elapsed()
        opened = self._start(fresh=False)
        self.startup_seconds = self.elapsed() - start
        self.device, self.runtime = DeviceInfo(**opened["device"]), Runtime(**opened["runtime"])
        self.meter = Meter(self.device)
        free = self.device.free_memory_bytes or self.device.total_memory_bytes or host_memory
        self.free_memory = min(free, host_memory) if self.device.shares_host_memory else free
        self.memory_budget = min(self._spec.limits.memory or self.free_memory, self.free_memory)

    def load(self) -> DataInfo:
        self._set_cap()
        known = self.data and asdict(self.data)
        job = self._launcher.greeting["job"]
        self.data = DataInfo(**self._call("load", job=job, allowed=self._allowed, data=known))
        self._is_loaded = True
        return self.data

    def close(self) -> None:
        self.point = None
        if self._probe:
            self.notes += self._probe.notes
            self._probe.close()
            self._probe = None

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def set_elapsed(self, seconds: float) -> float:
        """Returns by how much the clock went back."""
        self._started += (back := self.elapsed() - seconds)
        return back

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        if purpose == "baseline":
            # An allocator that has seen a larger batch would flatter it.
            self.close()
        self._begin(point, fresh=purpose == "confirm")
        start = self.elapsed()
        args = {**point._asdict(), "accumulation": accumulation}
        result = WarmUp(**self._call("warm_up", self._first_step_patience(point), **args))
        self._slowest_warm_up = max(self._slowest_warm_up, self.elapsed() - start)
        self._step_seconds.setdefault(point, result.first_step_seconds)
        self._warm_up_seconds[point], self.point = self.elapsed() - start, point
        self._is_metered = purpose in ("confirm", "baseline") or self._spec.objective == "energy"
        if self.model is None or purpose == "confirm":
            model = ModelInfo(**self._call("describe"))
            code = sorted(item for item in model.files.items() if item[0].endswith(".py"))
            self.code_digest = (
                self.code_digest or hashlib.sha256(repr(code).encode()).hexdigest()[:12]
            )
            # A file that changed meanwhile keeps its first digest, so the answer is not reused.
            self.model = replace(model, files=model.files | (self.model or model).files)
        if self.device.shares_host_memory:
            self._watchdog.read_workers()
        peak = self._total(result.peak_memory_bytes)
        return replace(result, peak_memory_bytes=peak, code_digest=self.code_digest)

    def run(self, steps: int) -> Block:
        block = Block(**self._metered("run", self._patience(steps), self._is_metered, steps=steps))
        self._step_seconds[self._point] = block.seconds / block.steps
        return replace(block, peak_memory_bytes=self._total(block.peak_memory_bytes))

    def calls(self, count: int) -> list[float]:
        return list(self._call("calls", self._patience(count), count=count))

    def ask(self, op: str, is_last: bool = False, **args: object) -> Any:
        """One of the measurements that explain an answer. `is_last` ones end the trial."""
        if self._probe is None:
            self._begin(self._point, fresh=False)
        if op == "feed":
            self._watchdog.begin_trial()
        result = self._metered(op, math.inf, op == "feed", **args)
        self.point = None if is_last else self.point
        return result

    def loader_fitted(self, target: float) -> bool:
        """Whether the latest loader kept within `target`, or for a card, half the host's memory."""
        if self.device.shares_host_memory:
            return (self._total(0) or 0) <= target
        return self._watchdog.least_available > self._watchdog.available_at_start / 2

    def warm_up_seconds(self, point: Point) -> float:
        return self._warm_up_seconds.get(point, self._slowest_warm_up)

    @property
    def restart_seconds(self) -> float:
        return 0.0 if self._launcher.forks else self.startup_seconds

    def on_cpu(self, seconds: float) -> ProbeBench:
        """A bench for the same job on the CPU, which takes this one's place for so long."""
        self.close()
        limits = self._spec.limits.model_copy(update={"time": seconds, "memory": None})
        spec = self._spec.model_copy(update={"limits": limits, "objective": "throughput"})
        now = time.monotonic()
        other = ProbeBench(spec, self._launcher, "cpu", self._allowed, now, self._is_cancelled)
        other.data = self.data
        return other

    def check(self, point: Point, reference_size: int) -> None:
        is_compared = (
            has_reference(point.dtype, self._spec.compile) or self._spec.runtime != "native"
        )
        if self.device.kind == "cpu" and not is_compared:
            return  # nothing to compare with, and every trial checks finiteness
        # The reference needs more memory than the run it checks, so it may have to shrink.
        smaller = [size for size in (reference_size // 4, 2) if 2 <= size < reference_size]
        for size in dict.fromkeys((reference_size, *smaller, None)):
            self._begin(point, fresh=False)
            try:
                args = {**point._asdict(), "reference_size": size}
                notes = self._call("check", 4 * self._first_step_patience(point), **args)
            except Failure as failure:
                if failure.status in ("numerics", "timeout", KILLED):
                    raise
                cause = failure.message[:200]
                if failure.status not in ("oom", "over_budget", POSSIBLY_OOM):
                    self.notes.append(_partial(f"could not be checked ({cause})"))
                    return
                continue
            self.notes += [Note(**note) for note in notes]
            if size != point.batch_size and is_compared:
                extent = f"on {size} samples only" if size else "on no samples"
                finding = f"are finite, and were compared with fp32 {extent}, as more did not fit"
                self.notes.append(_partial(finding))
            self.close()
            return
        self.notes.append(_partial("could not be checked within the memory budget"))

    def _begin(self, point: Point, fresh: bool) -> None:
        if fresh or (self._probe and self._is_used and self._has_residue()):
            self.close()
        if self._probe is None:
            self._start(fresh)
        self._point, self._is_used, self.point = point, True, None
        self._set_cap()
        if not self._is_loaded:
            self.load()
        self._watchdog.begin_trial()

    def _set_cap(self) -> None:
        # Until something has run, only free memory bounds the probe: if nothing fits the budget,
        # the report can then say how much is needed.
        is_final = self._step_seconds or self.device.is_capped_once
        if (cap := self.memory_budget if is_final else self.free_memory) != self._cap:
            self._call("cap", size=cap)
            self._cap = cap
            self._watchdog.cap = cap if self.device.shares_host_memory else None

    def _start(self, fresh: bool) -> Any:
        self._probe = self._launcher.fresh() if fresh else self._launcher.quick(self._check_clock)
        self._watchdog = Watchdog(self._probe.pid)
        self._is_used, self._is_loaded, self._cap = False, False, None
        return self._call("open", kind=self._kind)

    def _has_residue(self) -> bool:
        try:
            residue = self._call("release", self._patience(1))
        except Failure:
            return True
        if residue is None:
            return False
        least = self._residues[self._point.dtype] = min(
            residue, self._residues.get(self._point.dtype, residue)
        )
        allowed = _HOST_RESIDUE if self.device.kind == "cpu" else _CARD_RESIDUE
        return bool(residue - least > allowed)

    def _metered(self, op: str, patience: float, is_metered: bool, /, **args: object) -> Any:
        """Adds what the card's counters showed while the steps ran."""
        if not is_metered:
            return self._call(op, patience, **args)
        self.meter.restart()
        self._is_sampling = True
        try:
            result = self._call(op, patience, **args)
        finally:
            self._is_sampling = False
        self.meter.sample()
        span = (result["ended"] - result["seconds"], result["ended"])
        energy = {"joules": self.meter.joules(*span)} if "joules" in result else {}
        return result | energy | {"utilization": self.meter.utilization(*span)}

    def _call(self, op: str, patience: float = math.inf, /, **args: object) -> Any:
        assert self._probe is not None
        deadline = self.elapsed() + patience

        def watch() -> None:
            self._check_clock()
            self._watchdog.check()
            if self._is_sampling:
                self.meter.sample()
            if self.elapsed() > deadline:
                raise Failure("timeout", f"no answer for {patience:.0f} s; it probably hangs")

        try:
            self._check_clock()
            return self._probe.call(op, watch, **args)
        except BaseException:
            # Whatever went wrong may have poisoned the process.
            self.close()
            raise

    def _check_clock(self) -> None:
        if self._is_cancelled():
            raise Stop("cancelled")
        if self.elapsed() > self.time_limit:
            raise Stop("time_limit")

    def _first_step_patience(self, point: Point) -> float:
        """Kernel search and compilation take long, so a first step gets ample time."""
        if not self._step_seconds:
            return math.inf
        known, seconds = max(self._step_seconds.items())
        expected = self._slowest_warm_up + seconds * max(1, point.batch_size / known.batch_size)
        limit = self._spec.limits.time
        patience = max(_HANG_FACTOR * expected, _HANG_SHARE_FIRST_STEP * limit)
        # Leave time to go on below a hang.
        return min(patience, max(3 * expected, (limit - self.elapsed()) / 2))

    def _patience(self, steps: int) -> float:
        expected = steps * self._step_seconds.get(self._point, 0) + self._slowest_warm_up
        return max(_HANG_FACTOR * expected, _HANG_SHARE * self._spec.limits.time)

    def _total(self, peak: int | None) -> int | None:
        if peak is None or not self.device.shares_host_memory:
            return peak
        return max(peak, self._watchdog.own_peak) + self._watchdog.workers_peak


def _partial(finding: str) -> Note:
    return Note(
        "numerics_partial",
        f"The results {finding}. Compare a short run's loss with fp32 before relying on them.",
    )
