"""Tuning here, without a server."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchfit._descriptor.fixed_size import with_fixed_size
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.spec import Spec
from batchfit._errors import SpecError
from batchfit._platform import require_posix
from batchfit._process.devices import list_devices, requested_devices
from batchfit._process.protection.protection import Protection
from batchfit._records.trial import Trial
from batchfit._render.progress import Progress
from batchfit._reports import last_jobs
from batchfit._reports.files import read_report
from batchfit._reports.report import Report
from batchfit._reports.resuming import carried_trials, resumed_spec
from batchfit._scratch import scratch_folder
from batchfit._tuning import kept_secrets
from batchfit._tuning.combining import combine
from batchfit._tuning.guarding import run_guarded
from batchfit._tuning.interrupts import noting_interrupts
from batchfit._tuning.live import LiveObjects
from batchfit._tuning.preflight import preflight
from batchfit._tuning.runtimes import run_on_device
from batchfit._tuning.trainers import LiveTrainer


def tune(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    on_trial: Callable[[Trial], None] | None = None,
    resume: Report | str | os.PathLike[str] | None = None,
    argv: Sequence[str] | str | None = None,
    batch_size: int | None = None,
    trainer: Any = None,
    progress: bool | None = None,
    **keys: Any,
) -> Report:
    """Measure a model on this machine and recommend a batch size and dtype.

    Example:
        >>> report = tune("torchvision:resnet18", limits={"memory": "4GiB"})
        >>> report.recommendation.batch_size

    Args:
        spec: A descriptor: a file's path, a mapping, a `Spec`, a model's name, or a script.
        on_trial: Called with each trial as it ends.
        resume: A report, or its JSON file, to go on from instead of `spec`. Its trials are kept,
            and `limits.time` is for the new ones. Live objects must be passed again.
        argv: A script's arguments; short for `model.argv`. Tokens and passwords among them are
            masked in the report, except in its `recommendation.command` and its printed summary.
        batch_size: Measure and confirm this one size, with no search; see `diff`.
        trainer: A transformers `Trainer`; or a Lightning one, with `model` and `dataset`. Its
            settings are the baseline.
        progress: Show each trial on standard error. By default, in a terminal or a notebook.
        **keys: Descriptor keys, which override those in `spec`. `model` and `dataset` may be
            live objects, and `loss`, `optimizer` and `dataset.batch` functions. They are copied
            to the probe and never changed.

    Returns:
        The report, whose summary `print` shows. A model that fails gives
        `status == "failed"` and an `error`; Ctrl-C, SIGTERM and SIGHUP give
        `status == "cancelled"` with what was measured.

    Raises:
        SpecError: The descriptor cannot be used, or the trials of `resume` do not hold here.
    """
    require_posix()
    live, earlier = LiveObjects(), None
    # For live objects that set their data up in a guarded probe, before the trials.
    prepare: Callable[..., Spec] = _unchanged
    if argv is not None:
        keys["model.argv"] = argv
    if batch_size is not None:
        keys = with_fixed_size(dotted(keys), batch_size)
    if trainer is not None:
        if spec is not None:
            raise SpecError([("trainer", "takes the descriptor's place; pass its keys by name")])
        live_trainer = LiveTrainer(trainer, dotted(keys), is_resumed=resume is not None)
        keys, prepare = live_trainer.keys, live_trainer.prepare
    if resume is None:
        loaded = _load(spec, keys, live)
        loaded._require_secrets("write the value in its place")
    elif spec is None:
        earlier = resume if isinstance(resume, Report) else read_report(resume)
        loaded = _resumed(earlier, live.name(dotted(keys)))
    else:
        raise SpecError([("resume", "a report brings its own descriptor; leave the other out")])
    loaded = preflight(loaded, bool(live))
    kept_secrets.keep(loaded)
    shown = Progress(f"loading {loaded.model.source}", is_shown=progress)

    def tell(trial: Trial) -> None:
        shown.update(trial)
        if on_trial:
            on_trial(trial)

    def run(protection: Protection | None) -> Report:
        spec = loaded
        if copied and protection:
            spec = prepare(spec, copied, protection, interrupted.is_set)
            spec = preflight(spec, has_live_objects=True)
        started = time.monotonic()
        devices = _devices_for(spec, earlier, folder)
        options: dict[str, Any] = {"live": copied, "protection": protection}
        options |= {"is_cancelled": interrupted.is_set, "on_outlook": shown.look_ahead}
        return _on_each_device(spec, devices, time.monotonic() - started, tell, **options)

    with scratch_folder() as folder:
        copied = live.pack(folder) if live else None
        with live.off_the_gpu(), shown, noting_interrupts() as interrupted:
            return last_jobs.keep(run_guarded(loaded, copied, run))._with_secrets(loaded.model.argv)


def _unchanged(spec: Spec, *_: object) -> Spec:
    return spec


def _resumed(report: Report, overrides: Mapping[str, Any]) -> Spec:
    given = report.spec.model._given_argv or kept_secrets.recall(report.spec)
    spec = resumed_spec(report, overrides)._with_secrets(given)
    spec._require_secrets(
        "give all the script's arguments again, as in `batchfit tune --resume FILE -- ARGS` or "
        "`batchfit.tune(resume=FILE, argv=ARGS)`"
    )
    return spec


def _load(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None,
    keys: Mapping[str, Any],
    live: LiveObjects,
) -> Spec:
    if isinstance(spec, Mapping) and _holds_objects(spec):
        return Spec.load({}, live.name(dotted(spec) | dotted(keys)))
    return Spec.load({} if spec is None else spec, live.name(dotted(keys)))


def _on_each_device(
    spec: Spec,
    devices: Mapping[str, Sequence[Trial]],
    listing: float,
    on_trial: Callable[[Trial], None],
    **options: Any,
) -> Report:
    """`listing` is the time that finding the devices took, and `options` are those of `Caller`."""
    parts: list[tuple[str, Report]] = []

    def numbered(trial: Trial) -> None:
        number = trial.number + sum(len(report.trials) for _, report in parts)
        on_trial(trial._replace(number=number))

    left = spec.limits.time - listing
    for index, (device, earlier) in enumerate(devices.items()):
        seconds = left / (len(devices) - index)
        report = run_on_device(spec, device, numbered, earlier, seconds=seconds, **options)
        parts.append((device, report))
        left -= report.elapsed_seconds
        if report.status == "cancelled":
            break
    report = combine(spec, parts)
    return report._replace(elapsed_seconds=report.elapsed_seconds + listing)


def _devices_for(spec: Spec, earlier: Report | None, live_copies: Path) -> dict[str, list[Trial]]:
    """Each device, with the trials that it goes on from."""
    if earlier is None and isinstance(spec.device, str) and spec.device != "all":
        return {spec.device: []}  # its own probe will tell whether it exists
    available = list_devices(framework_for(spec), spec.interpreter)
    before = earlier.environment.devices if earlier and earlier.environment else []
    devices = [device for _, device in requested_devices(spec, available, before)]
    if earlier is None:
        return {device.id: [] for device in devices}
    carried = carried_trials(earlier, spec, devices, live_copies=live_copies)
    return {device.id: trials for device, trials in zip(devices, carried, strict=True)}


def dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, Mapping) and key != "price_per_hour":
            flat |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            flat[key] = value
    return flat


def _holds_objects(spec: Mapping[str, Any]) -> bool:
    trial = LiveObjects()
    trial.name(dotted(spec))
    return bool(trial)
