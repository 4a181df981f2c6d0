"""The stand-in GPU as one process sees it, with the functions of `torch.cuda`."""

import math
import os
import random
import struct
import time
from dataclasses import dataclass
from types import SimpleNamespace

from stand_in_card.allocator import MIB, Allocator

# An idle GPU starts at this share of its speed.
_IDLE_CLOCK, _IDLE_AFTER_SECONDS = 0.4, 0.5
# How many steps the host may be ahead.
_QUEUE_DEPTH = 3
_MIB_PER_KERNEL = 6


@dataclass(frozen=True)
class Hardware:
    total_mib: int = 16384
    held_by_others_mib: int = 0
    context_mib: int = 300
    import_seconds: float = 3.0
    context_seconds: float = 2.0
    has_bf16: bool = True
    # The time constants of the clock's rise and of the heat, and the speed that full heat costs.
    ramp_seconds: float = 0.05
    heat_seconds: float = 20.0
    throttle: float = 0.11
    # The standard deviation of a step's time.
    jitter: float = 0.01


class Tensor:
    """Holds its memory for as long as something refers to it."""

    def __init__(self, allocator, size):
        self._block = None
        self._allocator, self._block = allocator, allocator.allocate(size)

    def __del__(self):
        if self._block:
            self._allocator.free(self._block)


class Card:
    def __init__(self, hardware, heat_file=None, sleep=time.sleep):
        """The heat outlives the process, in `heat_file`."""
        self.hardware, self._sleep = hardware, sleep
        self._heat_file = heat_file and os.open(heat_file, os.O_RDWR | os.O_CREAT)
        self.allocator = Allocator(lambda: self.mem_get_info()[0])
        self.generator = random.Random()
        self._jitter = random.Random()
        self._outside = 0
        self._kernels = set()
        self._fault_is_queued = self._is_poisoned = False
        # When each queued step ends.
        self._ends = [0.0]
        self._clock, self._heat = _IDLE_CLOCK, 0.0
        # How much the host overslept since it last waited for the GPU. That is this machine's
        # load and not the stand-in's, so it is made up for.
        self._late = 0.0

    def tensor(self, size):
        self._use()
        return Tensor(self.allocator, size)

    def load_kernels(self, name):
        """True if they are new to this process. They stay in its context."""
        is_new = name not in self._kernels
        self._kernels.add(name)
        self._outside += is_new * _MIB_PER_KERNEL * MIB
        return is_new

    def launch(self, host_seconds, gpu_seconds, faults=False):
        """Queues a step, which takes `gpu_seconds` at the full clock, and does not wait for it."""
        self._use()
        now = time.monotonic() - self._late
        start = max(now, self._ends[-1])
        end = start + self._run(gpu_seconds, host_seconds, idle=start - self._ends[-1])
        self._ends = [*self._ends[-_QUEUE_DEPTH:], max(end, now + host_seconds)]
        self._fault_is_queued |= faults
        self._wait_until(max(now + host_seconds, self._ends[0]))

    def block_host(self, seconds):
        self.synchronize()
        self._sleep(seconds)

    def synchronize(self):
        self._use()
        self._wait_until(self._ends[-1])
        self._late = 0.0
        if self._heat_file:
            os.pwrite(self._heat_file, struct.pack("dd", self._heat, self._ends[-1]), 0)
        self._is_poisoned = self._fault_is_queued
        self._use()

    def manual_seed(self, seed):
        # Not the processor's sequence for that seed.
        self.generator.seed(f"GPU {seed}")

    def get_device_properties(self, index=0):
        total = self.hardware.total_mib * MIB
        return SimpleNamespace(name="Stand-in GPU", total_memory=total, uuid="stand-in")

    def device_memory_used(self, index=0):
        return self.hardware.held_by_others_mib * MIB + self._outside + self.allocator.reserved

    def mem_get_info(self, index=0):
        self._use()
        total = self.hardware.total_mib * MIB
        return total - self.device_memory_used(), total

    def set_per_process_memory_fraction(self, fraction):
        self.allocator.cap = fraction * self.hardware.total_mib * MIB

    def memory_allocated(self):
        return self.allocator.allocated

    def memory_reserved(self):
        return self.allocator.reserved

    def max_memory_reserved(self):
        return self.allocator.peak

    def reset_peak_memory_stats(self):
        self.allocator.peak = self.allocator.reserved

    def empty_cache(self):
        self.synchronize()
        self.allocator.empty_cache()

    def current_stream(self):
        return SimpleNamespace(query=lambda: time.monotonic() - self._late >= self._ends[-1])

    def end_of_queue(self):
        """When the latest step will have run."""
        return self._ends[-1]

    def true_peak(self):
        """All that this process has held since the last reset."""
        return self._outside + self.allocator.peak

    def _use(self):
        if self._is_poisoned:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if not self._outside:
            self._outside = self.hardware.context_mib * MIB
            self._sleep(self.hardware.context_seconds)
            if self._heat_file and (left := os.pread(self._heat_file, 16, 0)):
                self._heat, self._ends[0] = struct.unpack("dd", left)

    def _run(self, work, host_seconds, idle):
        """The seconds that `work` takes as the clock rises and the GPU heats up."""
        hardware = self.hardware
        self._heat *= math.exp(-idle / hardware.heat_seconds)
        if idle > _IDLE_AFTER_SECONDS:
            self._clock = _IDLE_CLOCK
        seconds = work / (1 - hardware.throttle * self._heat)
        risen = 1 - math.exp(-seconds / hardware.ramp_seconds)
        seconds += (1 - self._clock) * hardware.ramp_seconds * risen
        self._clock += (1 - self._clock) * risen
        whole = max(seconds, host_seconds)
        self._heat += (seconds / whole - self._heat) * -math.expm1(-whole / hardware.heat_seconds)
        return seconds * self._jitter.lognormvariate(0, hardware.jitter)

    def _wait_until(self, moment):
        self._sleep(max(0.0, moment - time.monotonic()))
        self._late = max(0.0, time.monotonic() - moment) if moment else 0.0
