"""One side of a check: its probes, and the turns that it takes."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from batchfit._checking.copies import Copy
from batchfit._checking.environment import variables_for
from batchfit._descriptor.spec import Spec
from batchfit._errors import BatchfitError, JobError, SpecError
from batchfit._process.benches.choosing import bench_for
from batchfit._process.benches.script_as_written import ScriptAsWritten
from batchfit._process.benches.steps import StepBench
from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from batchfit._process.devices import choose_dtypes
from batchfit._process.git import Checkout
from batchfit._process.protection.protection import protecting
from batchfit._records.environment import Workload
from batchfit._records.trial import Timing
from batchfit._reports.report import Report
from batchfit._search.bench import Exhausted, Stop
from batchfit._search.loop import job_error
from batchfit._search.question import Question
from batchfit._tuning.following import Placement
from batchfit._tuning.opening import Caller, Sharing, job_of, open_device
from batchfit._tuning.preflight import preflight
from batchfit_probe.protocol.messages import Block, Failure, Feed

MODEL, WITH_LOADER = "samples_per_second", "end_to_end_samples_per_second"
# Short, since a shared machine's speed changes within seconds.
_TURN_SECONDS = 0.12


class SideError(BatchfitError):
    """A side cannot be measured. Its message has the user's own paths, and no secret."""

    def __init__(self, side: Side, error: JobError) -> None:
        failed = Report._of_failure(side.spec, error.code, side.copy.outward(error.message))
        assert failed.error is not None
        super().__init__(failed.error.message)
        self.side = side


class Side:
    """`spec` names the user's own paths, and `name` is what messages call the side."""

    def __init__(self, name: str, spec: Spec, copy: Copy, checkout: Checkout) -> None:
        self.name, self.spec, self.copy, self._checkout = name, spec, copy, checkout
        self.peak_bytes: int | None = None
        self._steps = 1

    def open(
        self, placement: Placement, clock: JobClock, lock: DeviceLock, stack: contextlib.ExitStack
    ) -> Placement:
        """Finds its own settings. Returns where it runs, which a script may choose for itself."""
        with self._blaming():
            keys = self.spec._with_secrets().model_dump(exclude_unset=True)
            keys = _pointing_inward(keys, self.copy) | {"interpreter": self.spec.interpreter}
            keys["root"] = str(self.copy.place(Path(self.spec.root)))
            spec = preflight(Spec.load(keys))
            self._root = Path(spec.root)
            caller = Caller(protection=stack.enter_context(protecting(job_of(spec, None))))
            is_as_written = spec._program().starts_itself and not spec.baseline.batch_size
            kind = ScriptAsWritten if is_as_written else bench_for(spec)
            sharing = Sharing(lock, kind, variables_for(self.copy, spec.interpreter))
            while True:
                attempt = stack.enter_context(contextlib.ExitStack())
                opened = attempt.enter_context(open_device(spec, placement, clock, caller, sharing))
                self._bench = bench = opened.bench
                bench.searches = False
                try:
                    data = bench.load()
                    break
                except Failure as failure:
                    if not (moved := placement.following(failure, spec, bench.device)):
                        raise
                    attempt.close()
                    placement = moved
            bench.close()
            self._environment, self.device = opened.environment, bench.device
            spec = bench.adapted(spec)
            dtypes = choose_dtypes(spec, bench.device)
            own = Question.resolve(spec, dtypes, data.size, data.batch_size, memory_budget=0)
        self.point, self.is_size_assumed = own.baseline, not own.knows_baseline
        self._accumulation = spec.baseline.accumulation_steps or own.accumulation(self.point[0])
        self.figures = (MODEL, WITH_LOADER) if bench.abilities.times_loader else (MODEL,)
        return Placement(bench.device.id, placement.variables)

    def start(self) -> None:
        """In a new process, since one can be a few percent faster than the next."""
        with self._blaming():
            self._bench.warm_up(self.point, self._accumulation, "comparison")
        self.peak_bytes = None
        with contextlib.suppress(Exhausted):
            self.turn(MODEL)

    def turn(self, figure: str) -> Timing:
        """Raises `Exhausted` once a script has ended."""
        bench = self._bench
        done: Block | Feed
        with self._blaming():
            if figure == WITH_LOADER:
                assert isinstance(bench, StepBench)
                done = bench.feed(None, _TURN_SECONDS)
                peak = bench.total_memory(0)
            else:
                done = bench.run(self._steps)
                self._steps = math.ceil(_TURN_SECONDS * done.steps / done.wall_seconds)
                peak = done.peak_memory_bytes
        bench.session.freeze()
        self.peak_bytes = max(filter(None, (self.peak_bytes, peak)), default=None)
        return Timing(steps=done.steps, samples=done.samples, seconds=done.seconds)

    def stop(self) -> None:
        self._bench.close()

    def used_files(self) -> set[Path]:
        """Where they really are: in the copy, or behind one of its links."""
        names = self._bench.model.files if self._bench.model else ()
        return {Path(os.path.realpath(self._root / name)) for name in names}

    def report(self) -> Report:
        """What was run, and on what."""
        model = self._bench.model
        return Report(
            spec=self.spec,
            status="succeeded",
            stop_reason="converged",
            elapsed_seconds=0,
            git_commit=self._checkout.commit,
            git_dirty=self._checkout.is_dirty,
            workload=model and Workload(**vars(model)),
            environment=self._environment,
        )

    @contextlib.contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except Failure as failure:
            if failure.code == "time_limit":
                raise Stop("time_limit") from None
            raise SideError(self, job_error(failure)) from None
        except SpecError as error:
            raise SideError(self, JobError("not_found", str(error))) from None
        except JobError as error:
            raise SideError(self, error) from None


def _pointing_inward(value: Any, copy: Copy) -> Any:
    if isinstance(value, dict):
        return {key: _pointing_inward(item, copy) for key, item in value.items()}
    if isinstance(value, list):
        return [_pointing_inward(item, copy) for item in value]
    return copy.inward(value) if isinstance(value, str) else value
