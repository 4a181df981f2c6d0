"""One job on one device, from start to end: descriptor in, trials and a report out."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from batchfit._analysis import diagnosis
from batchfit._analysis.bottleneck import Examiner
from batchfit._analysis.conclusion import best_evidence, explain_failure, recommend
from batchfit._analysis.prices import delivered_rate, price_of, repriced
from batchfit._analysis.rule_of_thumb import Shape
from batchfit._analysis.warnings import Findings, warnings_for
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process import devices
from batchfit._process.bench import ProbeBench
from batchfit._process.device_lock import Turn
from batchfit._process.host import available_memory
from batchfit._process.launcher import Launcher
from batchfit._process.neighbours import Neighbours
from batchfit._records.base import Message
from batchfit._records.environment import Device, Environment, Workload
from batchfit._records.fingerprint import fingerprint, question_key
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._reports.report import Report
from batchfit._search.bench import Question, Stop
from batchfit._search.loop import MAX_KILLS, Outcome, job_error, search
from batchfit._search.sizes import Sizes
from batchfit._tuning.combining import share_of
from batchfit._units import GIB
from batchfit._version import __version__
from batchfit_probe.protocol.messages import KILLED, Failure, Note

# With less than this free, a second interpreter would crowd the one that is measuring.
_ROOM_FOR_A_SPARE = 4 * GIB
# With a loader to examine, the search leaves it this share of the time.
_LOADER_SHARE = 0.15


class Job:
    def __init__(
        self,
        spec: Spec,
        device: str,
        *,
        allowed: list[str] | None = None,
        live: dict[str, Any] | None = None,
        earlier: Sequence[Trial] = (),
        on_trial: Callable[[Trial], None] | None = None,
        on_output: Callable[[str], None] | None = None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        """`allowed` are a service's code folders, `live` the copies of live objects, and `earlier`
        the trials of an attempt that was cut off."""
        self._spec = spec
        self._device = device
        self._allowed = allowed
        self._live = live
        self._earlier = earlier
        self._on_trial = on_trial
        self._on_output = on_output
        self._is_cancelled = is_cancelled
        self._framework = framework_for(spec)
        self._spent = sum(trial.elapsed_seconds for trial in earlier)
        self._started = time.monotonic() - self._spent
        self._fields: dict[str, Any] = {"trials": list(earlier)}

    def run(self) -> Report:
        try:
            with contextlib.closing(Turn(self._is_cancelled)) as turn:
                self._measure_despite_kills(turn)
        except JobError as error:
            self._fail(error)
        except Failure as failure:
            is_memory = failure.status in ("oom", "over_budget", KILLED)
            self._fail(job_error(failure, "nothing_fits" if is_memory else "model_error"))
        except (Stop, KeyboardInterrupt) as stop:
            self._fields["stop_reason"] = stop.args[0] if isinstance(stop, Stop) else "cancelled"
        if self._fields["stop_reason"] == "time_limit" and "recommendation" not in self._fields:
            message = f"nothing ran in the {self._spec.limits.time:.3g} s it had; raise limits.time"
            self._fields["error"] = Message(code="time_limit", message=message)
        status = "failed" if "error" in self._fields else "succeeded"
        return Report(
            spec=self._spec,
            status="cancelled" if self._fields["stop_reason"] == "cancelled" else status,
            elapsed_seconds=time.monotonic() - self._started,
            **self._fields,
        )

    def _fail(self, error: JobError) -> None:
        message = Message(code=error.code, message=error.message)
        self._fields.update(stop_reason="failed", error=message)

    def _measure_despite_kills(self, turn: Turn) -> None:
        """The search repeats a killed trial itself; this is for a kill before it begins."""
        for kills_left in reversed(range(MAX_KILLS + 1)):
            try:
                while not self._measure(turn):
                    pass
                return
            except Failure as failure:
                if failure.status != KILLED or not kills_left:
                    raise

    def _measure(self, turn: Turn) -> bool:
        """False if the device turned out to be one that had to be waited for: start again."""
        spec = self._spec
        if devices.is_card_name(self._device):
            self._device = devices.matching(self._device, self._list_devices())[0].id
        # Waiting for a turn is queueing, not part of the job's time.
        self._started += turn.take(self._device)
        host_memory, neighbours = available_memory(), Neighbours()
        kind, job = self._device.partition(":")[0], spec.model_dump(mode="json")
        job["live"] = self._live
        launcher = Launcher(self._framework, job, self._device, spec.interpreter, self._on_output)
        bench = ProbeBench(spec, launcher, kind, self._allowed, self._started, self._is_cancelled)
        with launcher, contextlib.closing(bench):
            bench.time_limit += self._spent
            if host_memory > _ROOM_FOR_A_SPARE:
                launcher.prepare_fresh()
            device = self._open(bench, host_memory)
            if waited := turn.take(device.id):
                self._started, self._device = self._started + waited, device.id
                return False
            question = self._question(bench)
            if self._earlier:
                # The first attempt has paid for starting up.
                self._started += bench.set_elapsed(self._spent)
            bench.time_limit = question.spec.limits.time
            outcome = search(bench, question, self._on_trial, self._earlier)
            bench.time_limit = spec.limits.time
            best = self._explain(outcome, bench, device, neighbours) if outcome.answer else None
        self._conclude(outcome, bench, device, best, neighbours.activity(bench.device))
        return True

    def _list_devices(self) -> list[Device]:
        return devices.list_devices(self._framework, self._spec.interpreter)

    def _open(self, bench: ProbeBench, host_memory: int) -> Device:
        try:
            bench.open(host_memory)
        except Failure as failure:
            if failure.status == KILLED:
                raise
            if failure.code == "device_not_found":
                devices.matching(self._device, self._list_devices())
            if self._spec.interpreter and not failure.code:
                fix = "set interpreter to a Python 3.10 or later that has the framework"
                raise JobError("bad_interpreter", f"{failure.message}; {fix}") from None
            raise job_error(failure, "broken_framework") from None
        # The probe sees its one card as number 0.
        if ":" in self._device and ":" in bench.device.id:
            index = self._device.partition(":")[2]
            bench.device = replace(bench.device, id=f"{bench.device.kind}:{index}")
        device = devices.public(bench.device, bench.runtime, host_memory)
        self._fields["memory_budget_bytes"] = bench.memory_budget
        self._fields["environment"] = Environment(
            devices=[device],
            driver=device.driver,
            host=socket.gethostname(),
            batchfit_version=__version__,
            **vars(bench.runtime),
        )
        if self._spec.objective == "energy" and not bench.meter.has_energy:
            raise JobError(
                "no_energy_counter",
                f"{device.id} ({device.name}) has no energy counter that can be read; that takes "
                "an NVIDIA card from Volta on, or an AMD card with amdsmi. Use another objective.",
            )
        return device

    def _question(self, bench: ProbeBench) -> Question:
        spec, device, data = self._spec, bench.device, bench.load()
        self._dataset_size = min(filter(None, (data.size, spec.dataset.size)), default=None)
        if data.loader:
            spec = share_of(spec, (1 - _LOADER_SHARE) * spec.limits.time)
        dtypes = devices.choose_dtypes(spec, device)
        return Question(
            spec,
            Sizes.allowed(spec, self._dataset_size),
            dtypes,
            bench.memory_budget,
            device.id,
            frozenset(dtype for dtype in dtypes if devices.support(device, dtype) == "emulated"),
            bench.startup_seconds,
            device_name=device.name,
        )

    def _explain(
        self, outcome: Outcome, bench: ProbeBench, device: Device, neighbours: Neighbours
    ) -> Recommendation:
        spec, question = self._spec, outcome.outlook.question
        best = recommend(outcome, self._dataset_size)
        assert outcome.answer is not None
        trial = best_evidence(outcome, outcome.answer)
        assert trial is not None
        shape = Shape(
            outcome.outlook.history.tracks[best.dtype].trials,
            question.memory_target,
            question.sizes.high,
        )
        found = Examiner(bench, question, best).run(
            is_overhead_bound=(shape.fixed_share(best.batch_size) or 0) >= diagnosis.OVERHEAD_SHARE,
            checks_cpu=spec.device == "auto",
            is_quiet=neighbours.processor_use() is None,
        )
        best = diagnosis.diagnose(best, trial, shape, found)
        codes = {trial.code_digest for trial in outcome.outlook.history.trials}
        if len({*codes, bench.code_digest} - {None}) > 1:
            best = best.model_copy(update={"confirmed": False})
            cause = (
                "The project's code changed between attempts, so the trials are of two versions."
            )
            bench.notes.append(Note("code_changed", f"{cause} Tune again."))
        advice = diagnosis.advise(best, question, shape, found, device.framework)
        self._fields["advice"] = [Message(**vars(note)) for note in advice]
        bench.notes += diagnosis.cpu_warning(best, found)
        price = price_of(spec.price_per_hour, device.id, device.name)
        if self._dataset_size:
            seconds = self._dataset_size / spec.world_size / delivered_rate(best)
            best = best.model_copy(update={"seconds_per_epoch": seconds})
        return repriced(best, price, spec.world_size)

    def _conclude(
        self,
        outcome: Outcome,
        bench: ProbeBench,
        device: Device,
        best: Recommendation | None,
        busy: str | None,
    ) -> None:
        fields, model, data = self._fields, bench.model, bench.data
        assert data is not None
        reason = "cancelled" if self._is_cancelled() else outcome.stop_reason
        fields.update(trials=outcome.outlook.history.trials, stop_reason=reason)
        if model:
            fields["workload"] = Workload(
                **vars(model),
                dataset_size=self._dataset_size,
                samples_scanned=data.scanned,
                samples_vary_in_size=data.varies if data.scanned else None,
            )
        fields["fingerprint"] = fingerprint(
            question_key(self._spec, device), fields.get("workload")
        )
        if best:
            fields["recommendation"] = best = best.model_copy(update={"quiet": busy is None})
            fields["devices"] = [best]
        elif outcome.stop_reason in ("converged", "failed"):
            self._fail(outcome.error or explain_failure(outcome))
        data = replace(data, size=self._dataset_size)
        fields["warnings"] = warnings_for(Findings(outcome, best, model, data, bench.notes, busy))
