"""The measurements that follow the search. Each is left out if it fails or there is no time."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from batchfit._analysis import peaks
from batchfit._analysis.loader_search import Choice, search_loader
from batchfit._process.benches.steps import StepBench
from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from batchfit._process.host import available_memory
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point, Stop
from batchfit._search.question import Question
from batchfit_probe.devices.host_device import usable_cores
from batchfit_probe.protocol.messages import Failure, Feed, LoaderSettings
from batchfit_probe.serving.step_session import StepSession

STEPS_PER_EXECUTION = 32
# A part of the step is the bottleneck from this share of it on.
LIMITING_SHARE = 0.2
# What each optional measurement may take, as a share of the search's time.
_SHARE, _CPU_CHECK_SHARE = 0.05, 0.04
_FEED_SECONDS = 1.0
# On a CPU, loading can take the cores without the loop ever waiting; it shows as this slowdown.
_CONTENTION = 1.5


@dataclass
class Measurements:
    """None where one was not taken."""

    flops_per_sample: float | None = None
    peak_flops: float | None = None
    transfer_seconds: float | None = None
    overlap_speedup: float | None = None
    # The loader as given and as advised, and the time a step loses to the first.
    given: Choice | None = None
    advised: Choice | None = None
    wait_seconds: float | None = None
    several_steps_speedup: float | None = None
    # The batch size and samples/s with which the CPU did best.
    cpu: tuple[int, float] | None = None


class BottleneckMeasurer:
    """Takes the measurements at the recommended point."""

    def __init__(
        self, bench: StepBench, question: Question, best: Recommendation, fed_rate: float | None
    ) -> None:
        """`fed_rate` is what the search's long runs measured with the user's loader."""
        self._fed_rate = fed_rate
        self.found = Measurements()
        self._bench = bench
        self._question = question
        self._best = best
        self._point = Point.of(best)
        self._step = best.batch_size / best._rate
        self._searched = bench.elapsed()

    def run(self, is_overhead_bound: bool, checks_cpu: bool, is_quiet: bool) -> Measurements:
        bench, is_gpu = self._bench, self._bench.device.kind != "cpu"
        steps: list[tuple[object, Callable[[], None]]] = [
            (True, self._count_flops),
            (is_gpu, self._time_transfer),
            (bench.data and bench.data.loader, self._feed),
            (bench.device.kind in ("cuda", "rocm"), self._time_overlap),
            (is_overhead_bound and bench.model and bench.model.groups_steps, self._group_steps),
            (True, lambda: self._find_peak(is_quiet)),
            (is_gpu and checks_cpu, self._check_cpu),
        ]
        with contextlib.suppress(Stop):
            for measure in (measure for applies, measure in steps if applies):
                with contextlib.suppress(Failure):
                    measure()
        return self.found

    def _warm(self) -> None:
        if self._bench.point != self._point:
            self._bench.warm_up(self._point, self._best.accumulation_steps, "search")

    def _affords(self, steps: float) -> bool:
        is_warm = self._bench.point == self._point
        start = 0 if is_warm else self._bench.timeouts.warm_up_seconds.get(self._point, 0)
        return start + steps * self._step <= max(_SHARE * self._searched, 0.5)

    def _count_flops(self) -> None:
        # The count per sample is the same at any size, so whichever point is loaded will do.
        if self._bench.point is None:
            self._warm()
        self.found.flops_per_sample = self._bench.ask(StepSession.flops_per_sample)

    def _find_peak(self, is_quiet: bool) -> None:
        if not (per_sample := self.found.flops_per_sample):
            return
        bench, dtype = self._bench, self._best.dtype
        dtype = (bench.model and bench.model.own_dtype) or "fp32" if dtype == "as-is" else dtype
        achieved = per_sample * self._best._rate
        self.found.peak_flops = self._peak(dtype, achieved, is_quiet)
        if self.found.peak_flops < achieved and dtype == "fp32" and "tf32" in bench.device.dtypes:
            # The default uses TF32 for convolutions.
            self.found.peak_flops = self._peak("tf32", achieved, is_quiet)

    def _peak(self, dtype: str, achieved: float, is_quiet: bool) -> float:
        bench = self._bench
        runtime = vars(bench.session.opened.runtime).values()
        key = (bench.device.name, bench.device.driver, *runtime, dtype)
        # A peak below a whole model's rate may have been measured on a bad day.
        if (peak := peaks.cached_peak(key) or 0.0) < achieved:
            peak = max(peak, bench.ask(StepSession.matmul_flops, dtype=dtype))
            if is_quiet:
                peaks.keep_peak(key, peak)
        return peak

    def _time_transfer(self) -> None:
        if self._bench.point is None:
            self._warm()
        self.found.transfer_seconds = self._bench.ask(
            StepSession.time_transfer, size=self._best.batch_size
        )

    def _time_overlap(self) -> None:
        steps = max(2, min(20, int(0.05 / self._step)))
        matters = (self.found.transfer_seconds or 0) > 0.1 * self._step
        if matters or self._affords(4 * steps + 2):
            self._warm()
            self.found.overlap_speedup = self._bench.ask(StepSession.time_overlap, steps=steps)

    def _group_steps(self) -> None:
        if 8 * STEPS_PER_EXECUTION * self._step <= max(_SHARE * self._searched, 3.0):
            self._warm()
            self.found.several_steps_speedup = self._bench.ask(
                StepSession.time_several_steps, count=STEPS_PER_EXECUTION
            )

    def _feed(self) -> None:
        bench, found = self._bench, self.found
        assert bench.data is not None
        assert bench.data.loader is not None
        self._warm()
        compute = self._step
        if 4 * self._step < _FEED_SECONDS:
            block = bench.run(max(1, round(0.3 / self._step)))
            compute = block.seconds / block.steps
        feed = bench.feed(None, _FEED_SECONDS)
        if self._fed_rate:
            # A report has one such rate. This brief run only shows how its time divides.
            longer = feed.rate / self._fed_rate
            feed = replace(feed, seconds=feed.seconds * longer, waited=feed.waited * longer)
            compute *= longer
        found.given = found.advised = Choice(LoaderSettings(**bench.data.loader), feed)
        whole, waited = feed.seconds / feed.steps, feed.waited / feed.steps
        lost = max(0.0, whole - compute - (found.transfer_seconds or 0))
        if bench.device.kind != "cpu":
            waited = min(waited, lost)  # the GPU computes while the host waits
        elif whole > _CONTENTION * max(compute, self._step):
            waited = max(waited, lost)
        found.wait_seconds = waited
        can_pin = (
            bench.device.kind in ("cuda", "rocm") and found.given.settings.pin_memory is not None
        )
        if max(waited, (found.transfer_seconds or 0) * can_pin) >= LIMITING_SHARE * whole:
            cores = usable_cores()
            found.advised = search_loader(self._try, found.given, cores, can_pin, _FEED_SECONDS)

    def _try(self, settings: LoaderSettings, seconds: float) -> Feed | None:
        bench, given = self._bench, self.found.given
        assert given is not None
        # One round of every worker to start, and one to time.
        batch = given.feed.seconds / given.feed.steps * max(1, given.settings.workers)
        if 3 * batch + 2 * seconds > bench.clock.remaining():
            return None
        with contextlib.suppress(Failure, Stop):
            self._warm()
            feed = bench.feed(settings, seconds)
            return feed if bench.loader_fitted(self._question.memory_target) else None
        return None

    def _check_cpu(self) -> None:
        if self._bench.device.shares_host_memory:
            return self._try_cpu()
        # If another job has the CPU, this gives up instead of waiting.
        with contextlib.closing(DeviceLock(JobClock(0, lambda: True))) as lock:
            lock.take("cpu")
            return self._try_cpu()

    def _try_cpu(self) -> None:
        bench, sizes = self._bench, self._question.sizes
        seconds = max(_CPU_CHECK_SHARE * self._searched, 1.0) + bench.abilities.restart_seconds
        with contextlib.closing(bench.on_cpu(min(seconds, bench.clock.remaining()))) as cpu:
            cpu.open(available_memory())
            cpu.load()
            size = sizes.above(1) or sizes.values[0]
            while True:
                self._time_on_cpu(cpu, size)
                if (larger := sizes.at_most(min(8 * size, self._best.batch_size))) <= size:
                    return
                size = larger

    def _time_on_cpu(self, cpu: StepBench, size: int) -> None:
        cpu.warm_up(Point(size, "as-is" if self._best.dtype == "as-is" else "fp32"), 1, "search")
        rates: list[float] = []
        end = time.monotonic() + 0.05
        while len(rates) < 2 or time.monotonic() < end:
            block = cpu.run(2)
            rates.append(block.samples / block.seconds)
        rate = sorted(rates)[(len(rates) - 1) // 2]
        if self.found.cpu is None or rate > self.found.cpu[1]:
            self.found.cpu = size, rate
