"""Going on from a report: what may change, and which of its trials each device starts with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._errors import SpecError
from batchfit._records.environment import Device
from batchfit._records.trial import Trial
from batchfit._reports import validity
from batchfit._reports.report import Report
from batchfit._reports.resources import Reason
from batchfit._reports.values import flattened, shown

# No trial depends on these. A moved `root` is vouched for by the digests of its files.
_FREE_KEYS = ("limits.time", "name", "price_per_hour", "root", "tolerance")
_LIVE = "live:"


class ResumeError(SpecError):
    """A report's trials do not hold here and now."""

    def __init__(self, reasons: Iterable[Reason]) -> None:
        self.reasons = list(dict.fromkeys(reasons))
        causes = " ".join(reason.message for reason in self.reasons)
        super().__init__([("", f"This job cannot be resumed. {causes} Tune it anew.")])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reasons,)


def seconds_to_suggest(report: Report) -> int | None:
    """A time for going on; None if the job had all that it needed."""
    best = report.recommendation
    is_inconclusive = best is not None and best.verdict == "inconclusive"
    was_cut_short = report.stop_reason == "cancelled" and bool(report.trials)
    if not (is_inconclusive or was_cut_short or report.stop_reason == "time_limit"):
        return None
    # With no answer at all, the same time again would end the same way.
    least = report.spec.limits.time * (1 if best or was_cut_short else 4)
    seconds = max(least, (best and best.seconds_needed) or 0)
    return math.ceil(seconds / 60) * 60 if seconds > 60 else math.ceil(seconds)


def resumed_spec(report: Report, overrides: Mapping[str, Any]) -> Spec:
    """The report's descriptor with `overrides`, unless one of them would void its trials.
    Its secrets may differ; unless `overrides` bring them, they are masked."""
    then = Spec.load(report.spec.model_dump(mode="json", exclude_defaults=True))
    if not then._names_files() and not Path(then.root).is_dir():
        then = then.model_copy(update={"root": "."})
    now = Spec.load(then, overrides)
    dumps = (spec._masked().model_dump(mode="json") for spec in (then, now))
    before, after = map(flattened, dumps)
    free = {*_FREE_KEYS, "allow_uploads", "allow_unprotected_files"}
    if now.limits.max_batch_size > then.limits.max_batch_size:
        free.add("limits.max_batch_size")
    changeable = "the time, name, price or tolerance"
    fix = f"tune anew, or change only {changeable}, or raise `limits.max_batch_size`"
    problems = [
        (key, f"the trials hold for {shown(before.get(key))} only; {fix}")
        for key in before | after
        if before.get(key) != after.get(key) and not {key, key.partition(".")[0]} & free
    ]
    problems += [
        (key, "was a live object; pass it again, unchanged, to batchfit.tune(resume=...)")
        for key, source in then._sources().items()
        if source.scheme == "live" and key not in overrides
    ]
    if problems:
        raise SpecError(problems)
    return now


def carried_trials(
    report: Report,
    spec: Spec,
    devices: Sequence[Device],
    allowed: Sequence[Path] | None = None,
    live_copies: Path | None = None,
    packages_at: Callable[[Device], Mapping[str, str] | None] = lambda _: None,
) -> list[list[Trial]]:
    """For each of the new job's devices, the trials that it goes on from.

    Args:
        allowed: A service's code folders.
        live_copies: The folder into which the new job's live objects were copied.
        packages_at: The versions that are installed where a device is; None for this machine.

    Raises:
        ResumeError: The hardware, a package or the model is not the one that was measured.
    """
    carried: list[list[Trial]] = [[] for _ in devices]
    if report.environment is None or report.workload is None:
        if any(trial.samples_per_second for trial in report.trials):
            message = "It ended before it had recorded its hardware and files."
            raise ResumeError([Reason(code="unrecorded", message=message)])
        return carried  # nothing ran, so there is nothing to go on from
    reasons = list(_model_changes(report, spec, allowed, live_copies))
    packages, folders = report.workload.packages, report.workload.package_folders
    for device in devices:
        reasons += validity.package_changes(spec, packages, folders, packages_at(device))
    for trial in report.trials:
        place = (trial.device, trial.device_name)
        then = max(report.environment.devices, key=lambda d: _nearness(d, *place), default=None)
        index = max(range(len(devices)), key=lambda i: _nearness(devices[i], *place))
        reasons += validity.device_changes(then, devices[index]) if then else ()
        own = carried[index]
        own.append(trial.model_copy(update={"number": len(own), "resumed": True}))
    if reasons:
        raise ResumeError(reasons)
    return carried


def _nearness(device: Device, device_id: str, name: str | None) -> tuple[bool, ...]:
    """An id alone will not do: on a cluster every GPU is number 0, and runtimes differ on
    what to call Apple's."""
    return (device.id == "cpu") == (device_id == "cpu"), device.name == name, device.id == device_id


def _model_changes(
    report: Report, spec: Spec, allowed: Sequence[Path] | None, live_copies: Path | None
) -> Iterator[Reason]:
    workload = report.workload
    assert workload is not None
    files = {name: found for name, found in workload.files.items() if not name.startswith(_LIVE)}
    allowed = validity.readable(report.origin, allowed)
    yield from validity.file_changes(Path(spec.root), files, allowed)
    yield from validity.revision_changes(spec, workload.repository, workload.revision)
    copies = [name for name in workload.files if name not in files]
    # One that has a file beside it holds only that file's temporary path.
    contents = {
        name.removeprefix(_LIVE): workload.files[name]
        for name in copies
        if not any(other.startswith(f"{name}.") for other in copies)
    }
    if contents and (not live_copies or any(validity.file_changes(live_copies, contents, None))):
        message = (
            "The copy of a live object differs from the one that was measured. New weights are "
            "enough for that, and a Keras model never copies alike; a python: source avoids this."
        )
        yield Reason(code="file_changed", message=message)
