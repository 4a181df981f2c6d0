"""One job from start to end: descriptor in, trials and a report out."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from batchfit import _devices
from batchfit._conclusion import explain_failure, recommend
from batchfit._errors import JobError
from batchfit._fingerprint import fingerprint, question_key
from batchfit._frameworks import framework_for
from batchfit._host import available_memory
from batchfit._names import DTYPES
from batchfit._process.bench import ProbeBench
from batchfit._process.launcher import Launcher
from batchfit._process.neighbours import Neighbours
from batchfit._report import Device, Environment, Message, Report, Trial, Workload
from batchfit._search.bench import Question, Stop
from batchfit._search.sizes import Sizes
from batchfit._search.study import Outcome, job_error, search
from batchfit._spec import Spec
from batchfit._units import GIB
from batchfit._version import __version__
from batchfit._warnings import Findings, warnings_for
from batchfit_probe.messages import DeviceInfo, Failure

# With less than this free, a second interpreter would crowd the one that is measuring.
_ROOM_FOR_A_SPARE = 4 * GIB


class Job:
    def __init__(
        self,
        spec: Spec,
        *,
        device: str | None = None,
        allowed: list[str] | None = None,
        live: dict[str, Any] | None = None,
        on_trial: Callable[[Trial], None] | None = None,
        on_output: Callable[[str], None] | None = None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        """`device` is a scheduler's choice for `spec.device`; `allowed` its code folders."""
        self._spec = spec
        self._device = device or spec.device
        self._allowed = allowed
        self._live = live
        self._framework = framework_for(spec)
        self._on_trial = on_trial
        self._on_output = on_output
        self._is_cancelled = is_cancelled
        self._started = time.monotonic()
        self._fields: dict[str, Any] = {}

    def run(self) -> Report:
        try:
            self._measure()
        except JobError as error:
            self._fail(error)
        except Failure as failure:
            is_memory = failure.status in ("oom", "over_budget")
            self._fail(job_error(failure, "nothing_fits" if is_memory else "model_error"))
        except (Stop, KeyboardInterrupt) as stop:
            self._fields["stop_reason"] = stop.args[0] if isinstance(stop, Stop) else "cancelled"
        if self._fields["stop_reason"] == "time_limit" and "recommendation" not in self._fields:
            message = f"nothing ran within limits.time ({self._spec.limits.time:g} s); raise it"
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

    def _measure(self) -> None:
        spec, host_memory, neighbours = self._spec, available_memory(), Neighbours()
        if _devices.is_card_name(self._device):
            self._device = _devices.matching(self._device, self._list_devices())[0].id
        kind, job = self._device.partition(":")[0], spec.model_dump(mode="json")
        job["live"] = self._live
        with Launcher(
            self._framework, job, self._device, spec.interpreter, self._on_output
        ) as launcher:
            if host_memory > _ROOM_FOR_A_SPARE:
                launcher.prepare_fresh()
            bench = ProbeBench(
                spec, launcher, kind, self._allowed, self._started, self._is_cancelled
            )
            try:
                self._open(bench, host_memory)
                outcome = search(bench, self._question(bench), self._on_trial)
            finally:
                bench.close()
        self._conclude(outcome, bench, neighbours.activity(bench.device))

    def _list_devices(self) -> list[Device]:
        return _devices.list_devices(self._framework, self._spec.interpreter)

    def _open(self, bench: ProbeBench, host_memory: int) -> None:
        try:
            bench.open(host_memory)
        except Failure as failure:
            if failure.code == "device_not_found":
                _devices.matching(self._device, self._list_devices())
            if self._spec.interpreter and not failure.code:
                fix = "set interpreter to a Python 3.10 or later that has the framework"
                raise JobError("bad_interpreter", f"{failure.message}; {fix}") from None
            raise job_error(failure, "broken_framework") from None
        # The probe sees its one card as number 0.
        if ":" in self._device and ":" in bench.device.id:
            index = self._device.partition(":")[2]
            bench.device = replace(bench.device, id=f"{bench.device.kind}:{index}")
        device = _devices.public(bench.device, bench.runtime, host_memory)
        self._key = question_key(self._spec, device)
        self._fields["memory_budget_bytes"] = bench.memory_budget
        self._fields["environment"] = Environment(
            devices=[device],
            driver=device.driver,
            host=socket.gethostname(),
            batchfit_version=__version__,
            **vars(bench.runtime),
        )

    def _question(self, bench: ProbeBench) -> Question:
        spec, device = self._spec, bench.device
        sizes = filter(None, (bench.load().size, spec.dataset.size))
        self._dataset_size = min(sizes, default=None)
        dtypes = choose_dtypes(spec, device, bench.runtime.framework)
        return Question(
            spec,
            Sizes.allowed(spec, self._dataset_size),
            dtypes,
            bench.memory_budget,
            device.id,
            frozenset(dtype for dtype in dtypes if _support(device, dtype) == "emulated"),
            bench.startup_seconds,
        )

    def _conclude(self, outcome: Outcome, bench: ProbeBench, busy: str | None) -> None:
        fields, model, data = self._fields, bench.model, bench.data
        assert data is not None
        fields.update(trials=outcome.outlook.history.trials, stop_reason=outcome.stop_reason)
        fields["fingerprint"] = fingerprint(self._key, model.files if model else {})
        if model:
            fields["workload"] = Workload(
                **vars(model),
                dataset_size=self._dataset_size,
                samples_scanned=data.scanned,
                samples_vary_in_size=data.varies if data.scanned else None,
            )
        if outcome.answer:
            fields["recommendation"] = recommend(outcome, self._dataset_size)
            fields["devices"] = [fields["recommendation"]]
        elif outcome.stop_reason in ("converged", "failed"):
            self._fail(outcome.error or explain_failure(outcome))
        findings = Findings(
            outcome,
            fields.get("recommendation"),
            model,
            replace(data, size=self._dataset_size),
            bench.notes,
            busy,
        )
        fields["warnings"] = warnings_for(findings)


def _support(device: DeviceInfo, dtype: str) -> str | None:
    return "native" if dtype == "as-is" else device.dtypes.get(dtype.removesuffix("-true"))


def choose_dtypes(spec: Spec, device: DeviceInfo, framework: str = "torch") -> tuple[str, ...]:
    if spec.dtypes != "auto":
        return tuple(spec.dtypes)
    wanted = ["fp32", "tf32", "bf16", "fp16"]
    if spec.mode == "infer":
        wanted += ["bf16-true", "fp16-true"]
    # Without hardware for it, fp16 on a CPU can take minutes for a single step.
    if device.kind == "cpu" and _support(device, "fp16") != "native":
        wanted = [dtype for dtype in wanted if not dtype.startswith("fp16")]
    # TensorFlow's default is TF32 everywhere already.
    if framework == "tensorflow":
        wanted.remove("tf32")
    return tuple(dtype for dtype in DTYPES if dtype in wanted and _support(device, dtype))
