"""A job on a compiling runtime also tunes the model as it is, to set the two side by side."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.trial import Trial
from batchfit._reports.report import Report
from batchfit._secrets.output import Redactor
from batchfit._tuning.device_run import DeviceRun
from batchfit._tuning.opening import Caller
from batchfit._units import format_rate

_NATIVE_SHARE = 0.3
# PyTorch's name for the same device.
_NATIVE_DEVICES = {"metal": "mps"}


def run_on_device(
    spec: Spec,
    device: str,
    on_trial: Callable[[Trial], None],
    earlier: Sequence[Trial] = (),
    seconds: float | None = None,
    **options: Any,
) -> Report:
    """`seconds` is this device's part of `limits.time`, and `options` are those of `Caller`."""
    trials, catalogue = list(earlier), spec._model().catalogue
    seconds = spec.limits.time if seconds is None else max(seconds, 1e-3)
    redactor = Redactor(spec.model.argv)

    def record(trial: Trial) -> None:
        trials.append(redactor.record(trial)._replace(number=len(trials)))
        on_trial(trials[-1])

    def run(part: Spec, place: str, budget: float) -> Report:
        own = (trial for trial in earlier if trial.runtime == part.runtime)
        done = [trial._replace(number=number) for number, trial in enumerate(own)]
        return DeviceRun(part, place, budget, Caller(**options), done, record).run()

    if spec.runtime == "native" or (catalogue and catalogue.framework == spec.runtime):
        return run(spec, device, seconds)
    compiled = run(spec, device, (1 - _NATIVE_SHARE) * seconds)
    if compiled.status != "succeeded" or not (best := compiled.recommendation):
        return compiled
    framework = "auto" if spec.framework == spec.runtime else spec.framework
    plain = Spec.load(spec, {"runtime": "native", "framework": framework})
    place = _NATIVE_DEVICES.get(best.device, best.device)
    native = run(plain, place, seconds - compiled.elapsed_seconds)
    return _side_by_side(compiled, native)._replace(trials=trials)


def _side_by_side(compiled: Report, native: Report) -> Report:
    best, rival = compiled.recommendation, native.recommendation
    assert best is not None
    fields: dict[str, object] = {
        "elapsed_seconds": compiled.elapsed_seconds + native.elapsed_seconds
    }
    if native.status == "cancelled":
        fields |= {"status": "cancelled", "stop_reason": "cancelled"}
    if rival is None:
        cause = native.error.message.partition("\n")[0] if native.error else "it was cancelled"
        warning = Message(
            code="native_failed", message=f"There is no native figure to compare with: {cause}"
        )
        return compiled._replace(**fields, warnings=[*compiled.warnings, warning])
    times = best._rate / rival._rate
    sentence = (
        f"With {best.runtime} that is {times:.2f}x the native best "
        f"({format_rate(rival._rate)} samples/s at batch size {rival.batch_size} in "
        f"{rival.dtype}){', so stay with the native runtime' if times < 1 else ''}."
    )
    best = best._replace(reason=f"{best.reason} {sentence}")
    rival = rival._replace(device=best.device, device_name=best.device_name)
    return compiled._replace(**fields, recommendation=best, devices=[best, rival])
