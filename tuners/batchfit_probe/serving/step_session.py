"""The operations where the loop is batchfit's own. Steps are timed here and in `feeding`."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from batchfit_probe import registry
from batchfit_probe.fast_forward.messages import FastForwardPlan, RunSummary
from batchfit_probe.interfaces import Framework, Generating, Validating, WholeTraining, Workload
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.project import packages
from batchfit_probe.project.files import digest
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    Answered,
    Block,
    Calls,
    DataInfo,
    Failure,
    Feed,
    LoaderSettings,
    ModelInfo,
    Note,
    Validated,
    ValidationData,
    WarmUp,
)
from batchfit_probe.protocol.race_messages import OwnOptimizer, RunPlan, Trained
from batchfit_probe.protocol.trainer_messages import TrainerSettings, WholeRunPlan
from batchfit_probe.serving.device_session import DeviceSession, Options
from batchfit_probe.serving.feeding import feed
from batchfit_probe.serving.generating import answer, generate, take_seconds_at_limit
from batchfit_probe.serving.race_run import RunningTraining, TrainingBySamples
from batchfit_probe.serving.trainer_run import run_to_end
from batchfit_probe.serving.validating import validate

# A gradient scaler halves its scale at each skipped step, from 65,536.
_MAX_WARM_UP_STEPS = 32
_LARGEST_PRODUCT, _LONG_PRODUCT_SECONDS = 8192, 0.008
_LOADING_SECONDS = 0.1

_Work = Callable[[], object]


class StepSession(DeviceSession):
    """One workload, which it runs at any size that it is asked for."""

    _workload: Workload
    _project: Project
    _job: Job
    _training: RunningTraining | None = None
    _test: TrainingBySamples

    def __init__(self, framework: Framework) -> None:
        super().__init__(framework)
        self._accumulation = self._batch_size = 1

    def load(self, job: Job, allowed: list[str] | None, known: DataInfo | None) -> DataInfo:
        self._project = Project(job["root"], allowed, job.get("live"))
        self._job = job
        model, dataset = job["model"], job["dataset"]
        sources = (
            model["source"],
            dataset["source"],
            dataset["batch"],
            job["loss"],
            job["optimizer"],
        )
        if any(str(source).startswith("python:") for source in sources):
            self._project._note_reads([*model["args"].values(), *dataset["args"].values()])
        self._workload = self._framework.workload(job, self._project, self._device, known)
        return replace(
            self._workload.data,
            has_validation=isinstance(self._workload, Validating),
            can_train=type(self._workload)._learner is not Workload._learner,
        )

    def trainer_settings(self) -> TrainerSettings | None:
        return self._workload.settings() if isinstance(self._workload, WholeTraining) else None

    def prepare_data(self, job: Job) -> int | None:
        """Sets a live trainer's data up for all later probes. Returns its batch size."""
        live, source = job["live"] or {}, job["dataset"]["source"] or ""
        data = Project(job["root"], None, live).function(source)()
        size: int | None = data.prepare(live["prepared"])
        return size

    def warm_up(
        self, batch_size: int, dtype: str, accumulation: int, options: Options = None
    ) -> WarmUp:
        info = self._device.info
        if PRECISIONS[dtype].arithmetic not in (None, *info.dtypes):
            raise Failure("unsupported", f"{info.kind} ({info.name}) has no {dtype}")
        self._accumulation, self._batch_size = accumulation, batch_size
        self._workload.use_options(options or {})
        self._workload._accumulation = accumulation
        self._workload.prepare(batch_size, dtype, accumulation > 1)
        settled: list[bool] = []
        first = self._timed(lambda: settled.append(self._workload.warm_up_step()))
        if self._device._forget_kernel_search():
            settled[-1] = False
        while not settled[-1]:
            self._workload.require_finite()
            if len(settled) == _MAX_WARM_UP_STEPS:
                message = f"gradients overflowed in each of {len(settled)} steps in {dtype}"
                raise Failure("numerics", message)
            settled.append(self._workload.warm_up_step())
        self._workload._end_warm_up()
        self._device.synchronize()
        self._workload.require_finite()
        return WarmUp(first, self._device.peak_bytes(), self._workload.compile_seconds)

    def gathered_bytes(self) -> int:
        """For the size that was warmed up."""
        return self._workload._gathered_bytes()

    def run(self, steps: int) -> Block:
        """Time `steps` batches, or more where it takes more to represent the data. When that is
        not a whole number of accumulated steps, the optimizer is timed apart and counted by its
        share."""
        workload, length = self._workload, self._job["dataset"]["sequence_length"] or 0
        done = samples = tokens = 0
        seconds = used = 0.0
        self._take_skipped_seconds()
        take_seconds_at_limit(workload)

        for count, held_samples in workload.load_block(steps):
            before = time.process_time()
            seconds += self._timed(partial(workload._take_steps, done, count))
            used += time.process_time() - before
            done, samples = done + count, samples + count * held_samples
            tokens += count * (workload.tokens() or held_samples * length)
        ended = time.monotonic()
        seconds += workload._seconds_owed(done, self._timed)
        workload.require_finite()
        peak, held = self._device.peak_bytes(), self._device.held_bytes()
        block = Block(done, samples, seconds, peak, held, tokens or None, used, ended)
        block = replace(block, compiling=workload._compiling())
        block = replace(block, seconds_at_limit=take_seconds_at_limit(workload))
        if (skipped := self._take_skipped_seconds()) is None:
            return block
        return replace(block, seconds=seconds + skipped, spent_seconds=seconds)

    def generate(self, count: int, in_full: bool, on_longest: bool) -> Calls:
        return generate(self._workload, self._device, count, in_full, on_longest)

    def answer(self, start: int, with_estimate: bool) -> Answered:
        return answer(self._workload, start, with_estimate)

    def own_optimizer(self) -> OwnOptimizer:
        assert self._training is not None
        return self._training.optimizer

    def begin_training(self, plan: RunPlan) -> Trained:
        workload = self._workload
        self._training = RunningTraining(
            workload._learner(), self._device, plan, workload.data.varies
        )
        return self._training.train(0)

    def train(self, until: float) -> Trained:
        """Go on to this many seconds of training in all."""
        assert self._training is not None
        return self._training.train(until)

    def begin_test(self, plan: RunPlan, options: Options = None) -> OwnOptimizer:
        """Of training by samples, in a probe that is used for nothing else."""
        self._workload.use_options(options or {})
        self._test = TrainingBySamples(self._workload._learner(), plan)
        return self._test.optimizer

    def first_gradient(self) -> list[float]:
        return self._test.learner.held_out_gradient()

    def train_to(self, samples: int) -> tuple[int, float]:
        """Go on to about this many in all. Returns how many they are, and the held-out loss."""
        return self._test.train(samples)

    def run_to_end(
        self, plan: WholeRunPlan, skipping: FastForwardPlan, seconds: float
    ) -> RunSummary:
        """In a probe that is used for nothing else."""
        assert isinstance(self._workload, WholeTraining)
        name = registry.backends()[self._framework.runtime().framework].watcher or ""
        own = self._workload.own_run(plan)
        return run_to_end(own, registry.resolve(name), self._device, skipping, seconds)

    def _take_skipped_seconds(self) -> float | None:
        workload = self._workload
        return workload.take_skipped_seconds() if isinstance(workload, Generating) else None

    def calls(self, count: int, host_memory: int | None = None) -> list[float]:
        """Each call's seconds. `host_memory` is how much is free for a call's outputs."""
        if host_memory is not None and (size := self._workload.output_bytes()) > host_memory:
            found = f"{size / 2**20:,.0f} MiB, and the host has {host_memory / 2**20:,.0f} MiB free"
            raise Failure("over_budget", f"one call's outputs take {found}")
        calls, start, timed = [], time.perf_counter(), 0.0
        for _ in range(count):
            # A slow loader gets about as much time as the calls.
            if time.perf_counter() - start < 2 * timed + _LOADING_SECONDS:
                self._workload.load_next_batch()
            calls.append(self._timed(self._workload.call))
            timed += calls[-1]
        return calls

    def check(
        self, batch_size: int, dtype: str, reference_size: int | None, options: Options = None
    ) -> list[Note]:
        self._workload.use_options(options or {})
        return self._workload.check(batch_size, dtype, reference_size)

    def release(self) -> int | None:
        """End a trial; returns the memory that stays with the process."""
        self._training = None
        self._workload.release()
        gc.collect()
        self._device.empty_cache()
        self._device.reset_peak()
        return self._device.peak_bytes()

    def describe(self) -> ModelInfo:
        project, found = self._project, packages.imported()
        files = project._files()
        if self._job["interpreter"]:
            # It puts the framework's version into the fingerprint.
            name = self._framework.runtime().framework
            metadata = [p.metadata for p in found if packages.provides(p, {name})][:1]
            files |= {os.path.relpath(path, project.root): digest(path) for path in metadata}
        return replace(
            self._workload.describe(),
            files=files,
            rewritten=sorted(project._watch.rewritten()),
            packages=packages.versions(found),
            package_folders={package.name: str(package.info.parent) for package in found},
        )

    def feed(self, settings: LoaderSettings | None, seconds: float) -> Feed:
        workload, batches = self._workload, self._workload.stream(settings)
        workers = settings.workers if settings else (workload.data.loader or {})["workers"]
        return feed(workload, self._device, batches, workers, self._accumulation, seconds)

    def validation_data(self) -> ValidationData | None:
        return self._workload.validation_data() if isinstance(self._workload, Validating) else None

    def validate(self, size: int, seconds: float) -> Validated:
        assert isinstance(self._workload, Validating)
        return validate(self._workload, self._device, size, seconds)

    def flops_per_sample(self) -> float | None:
        return self._workload.flops_per_sample()

    def matmul_flops(self, dtype: str) -> float:
        """The best rate of ever larger products, until one takes long enough."""
        self.release()
        test, best, side = self._framework.self_test_workload(self._device), 0.0, 256
        while side <= _LARGEST_PRODUCT:
            product = test.product(dtype, side)
            self._timed(product)
            seconds = min(self._timed(product) for _ in range(4))
            best = max(best, 2 * side**3 / seconds)
            if seconds > _LONG_PRODUCT_SECONDS:
                break
            side *= 2
        return best

    def time_transfer(self, size: int) -> float | None:
        if (batch := self._workload.host_batch(size)) is None:
            return None
        seconds = min(self._timed(lambda: self._workload.put(batch)) for _ in range(3))
        self._workload.put(self._workload.host_batch(self._batch_size))
        return seconds

    def time_overlap(self, steps: int) -> float | None:
        workload, batch = self._workload, self._workload.host_batch(self._batch_size)
        if (overlapped := workload.overlapped_step(batch)) is None:
            return None

        def plain() -> None:
            workload.put(batch)
            self._step()

        return self._speedup(plain, overlapped, steps, steps)

    def time_several_steps(self, count: int) -> float | None:
        several = self._workload.several_steps(count)
        return several and self._speedup(self._step, several, count, 1)

    def _speedup(self, plain: _Work, better: _Work, plain_calls: int, better_calls: int) -> float:
        """From alternating runs, so that drift favours neither."""

        def seconds(work: _Work, calls: int) -> float:
            return self._timed(lambda: [work() for _ in range(calls)])

        seconds(better, 1)
        pairs = [(seconds(plain, plain_calls), seconds(better, better_calls)) for _ in range(2)]
        return min(pair[0] for pair in pairs) / min(pair[1] for pair in pairs)

    def _step(self) -> None:
        self._workload.compute()
        self._workload.update()
