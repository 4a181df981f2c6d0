"""What both benches share: the probe on its device, the memory budget, and the job's code."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from batchfit._descriptor.fixed_size import has_fixed_size
from batchfit._descriptor.spec import Spec
from batchfit._process.benches.script_ranks import with_rank_totals
from batchfit._process.clock import JobClock
from batchfit._process.code_version import CodeVersion
from batchfit._process.host_noise import host_speed
from batchfit._process.launcher import Launcher
from batchfit._process.meters import Meter
from batchfit._process.session import ProbeSession
from batchfit._process.timeouts import Timeouts
from batchfit._records.base import Message
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Purpose, Trial
from batchfit._search.bench import Abilities, Point, Recipe, Remarks
from batchfit_probe.options.base import Loader
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Block, DataInfo, DeviceInfo, ModelInfo, WarmUp


class DeviceBench(ABC):
    """The search's `Bench`, on real probes."""

    # Whether the confirmation's process starts from nothing, though a fork could be had.
    confirms_unforked: ClassVar[bool] = True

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
        self.job: Job = launcher.job
        self.clock, self.elapsed, self.until = clock, clock.elapsed, clock.until
        self.session = ProbeSession(launcher, kind, clock.check)
        self.notes = self.session.notes
        self.timeouts = Timeouts(clock)
        self.data: DataInfo | None = None
        self.model: ModelInfo | None = None
        self.code = CodeVersion(self.job["root"], self.job["interpreter"])
        self.meters_every_trial = False
        # Whether the answer may have to be shown to learn as the user's own setting does.
        self.keeps_result = False
        # Whether trials may be given another learning rate.
        self.varies_rate = False
        # Whether more than one size is measured, and whether that is for the fastest.
        self.searches = not has_fixed_size(self.job)
        self.seeks_speed = False
        # Whether this trial's program was already running, and was handed other batches.
        self.is_in_place = False
        # How many processes run the steps.
        self.ranks = 1
        # The loader of a program that makes its own.
        self.loader: Loader | None = None
        # Of the latest trial.
        self.trial_point: Point | None = None
        self.startup_seconds: float | None = None
        self._purpose: Purpose | None = None
        self._is_metered = False
        self._gathered_bytes = 0
        self._allowed = allowed

    def open(self, host_memory: int, limit: int | None = None) -> None:
        """Start the first probe, and learn the device and the budget from it."""
        start = self.elapsed()
        self.session.start()
        seconds, forks = self.elapsed() - start, self.session.launcher.forks
        self.abilities = Abilities(
            times_calls=False,
            checks_numerics=False,
            explains=False,
            has_spare=self.session.launcher.has_spare or (forks and not self.confirms_unforked),
            fresh_start_seconds=seconds,
            # A fork is quick, but has to make a GPU's context anew.
            restart_seconds=self.session.opening_seconds if forks else seconds,
        )
        self.device = device = self.session.opened.device
        self.meter = Meter(device)
        free = device.free_memory_bytes or device.total_memory_bytes or host_memory
        self._free_memory = min(free, host_memory) if device.shares_host_memory else free
        self.memory_budget = min(limit or self._free_memory, self._free_memory)

    @abstractmethod
    def load(self) -> DataInfo:
        """Find the data, and add to `abilities`."""

    @abstractmethod
    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        """Begin a trial."""

    @abstractmethod
    def run(self, steps: int) -> Block:
        """Time this many batches at the trial's point."""

    def adapted(self, spec: Spec) -> Spec:
        """The descriptor, with what only `load` could tell."""
        return spec

    @abstractmethod
    def recipe(self, spec: Spec) -> Recipe:
        """For the adapted descriptor."""

    def recall(self, earlier: Sequence[Trial]) -> None:  # noqa: B027
        """Take over what the trials of an earlier attempt or job found out."""

    def hear(self, trial: Trial) -> None:  # noqa: B027
        """Of each trial, as it ends."""

    def amended(self, best: Recommendation) -> Recommendation:
        """The answer, with what only this kind of bench knows."""
        return best

    def why_no_workers(self) -> str | None:
        """Why its loader could not be given any, as a clause."""
        return None

    def epoch_samples(self, dataset_size: int | None) -> int | None:
        """How many samples an epoch trains on; None if that is unknown."""
        return dataset_size

    def close(self) -> None:
        self.session.close()

    def take_remarks(self) -> Remarks:
        warnings = tuple(Message(**vars(note)) for note in dict.fromkeys(self.notes))
        seconds, self.startup_seconds = self.startup_seconds, None
        is_in_place, self.is_in_place = self.is_in_place, False
        self.notes.clear()
        return Remarks(warnings, seconds, is_in_place)

    def reserved_bytes(self) -> int | None:
        # DistributedDataParallel keeps a second copy of the gradients in its buckets.
        is_shared = self.job["world_size"] > 1 and self.job["mode"] == "train"
        if not (self.model and is_shared):
            return None
        return (self.model.trainable_bytes or 0) + self._gathered_bytes

    def set_cap(self) -> None:
        # Until something has run, only free memory bounds the probe: if nothing fits the budget,
        # the report can then say how much is needed.
        is_final = self.timeouts.step_seconds or self.device.is_capped_once
        self.session.set_cap(self.memory_budget if is_final else self._free_memory)

    def total_memory(self, peak: int | None) -> int | None:
        """With the loader's workers, where they draw on the same memory."""
        return None if peak is None else self.session.watchdog.total(peak)

    def with_total_memory(self, block: Block) -> Block:
        block = with_rank_totals(block, self.session.watchdog)
        return replace(block, peak_memory_bytes=self.total_memory(block.peak_memory_bytes))

    def with_workers(self, block: Block) -> Block:
        """The same, after a new count of the workers' memory."""
        if self.device.shares_host_memory:
            self.session.watchdog.read_workers()
        return self.with_total_memory(block)

    def _with_host_speed(self, block: Block) -> Block:
        """An option's few runs allow for it."""
        is_wanted = self._purpose == "option" and self.device.kind == "cpu"
        return replace(block, host_speed=host_speed()) if is_wanted else block
