"""Tuning here, without a server."""

from __future__ import annotations

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.spec import Spec, with_fixed_size
from batchfit._errors import JobError, SpecError
from batchfit._platform import require_posix
from batchfit._process.devices import list_devices, requested_devices
from batchfit._records.trial import Trial
from batchfit._render.progress import Progress
from batchfit._reports.files import read_report
from batchfit._reports.report import Report
from batchfit._reports.resuming import carried_trials, resumed_spec
from batchfit._tuning.combining import combine
from batchfit._tuning.live import LiveObjects
from batchfit._tuning.preflight import preflight
from batchfit._tuning.runtimes import run_on_device
from batchfit._tuning.trainers import with_trainer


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
        argv: A script's arguments; short for `model.argv`.
        batch_size: Measure and confirm this one size, with no search; see `diff`.
        trainer: A transformers `Trainer`; or a Lightning one, with `model` and `dataset`. Its
            settings are the baseline, and its effective batch is kept.
        progress: Show each trial on standard error. By default, in a terminal or a notebook.
        **keys: Descriptor keys, which override those in `spec`. `model` and `dataset` may be
            live objects, and `loss`, `optimizer` and `dataset.batch` functions. They are copied
            to the probe and never changed.

    Returns:
        The report, whose summary `print` shows. A model that fails gives
        `status == "failed"` and an `error`; Ctrl-C gives `status == "cancelled"` with what
        was measured.

    Raises:
        SpecError: The descriptor cannot be used, or the trials of `resume` do not hold here.
    """
    require_posix()
    live, earlier = LiveObjects(), None
    if argv is not None:
        keys["model.argv"] = argv
    if batch_size is not None:
        keys = with_fixed_size(_dotted(keys), batch_size)
    if trainer is not None:
        if spec is not None:
            raise SpecError([("trainer", "takes the descriptor's place; pass its keys by name")])
        keys = with_trainer(trainer, _dotted(keys), is_resumed=resume is not None)
    if resume is None:
        loaded = _load(spec, keys, live)
    elif spec is None:
        earlier = resume if isinstance(resume, Report) else read_report(resume)
        loaded = resumed_spec(earlier, live.name(_dotted(keys)))
    else:
        raise SpecError([("resume", "a report brings its own descriptor; leave the other out")])
    loaded = preflight(loaded, bool(live))
    with tempfile.TemporaryDirectory(prefix="batchfit-") as folder:
        copied = live.pack(Path(folder)) if live else None
        shown = Progress(f"loading {loaded.model.source}", is_shown=progress)

        def tell(trial: Trial) -> None:
            shown.update(trial)
            if on_trial:
                on_trial(trial)

        with shown, _noting_ctrl_c() as pressed:
            started = time.monotonic()
            try:
                devices = _devices_for(loaded, earlier, Path(folder))
            except JobError as error:
                seconds = time.monotonic() - started
                return Report._of_failure(loaded, error.code, error.message, seconds)
            listing = time.monotonic() - started
            return _on_each_device(loaded, devices, listing, copied, tell, pressed.is_set)


def _load(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None,
    keys: Mapping[str, Any],
    live: LiveObjects,
) -> Spec:
    if isinstance(spec, Mapping) and _holds_objects(spec):
        return Spec.load({}, live.name(_dotted(spec) | _dotted(keys)))
    return Spec.load({} if spec is None else spec, live.name(_dotted(keys)))


def _on_each_device(
    spec: Spec,
    devices: Mapping[str, Sequence[Trial]],
    listing: float,
    live: dict[str, Any] | None,
    on_trial: Callable[[Trial], None],
    is_cancelled: Callable[[], bool],
) -> Report:
    """`listing` is the time that finding the devices took."""
    parts: list[tuple[str, Report]] = []

    def numbered(trial: Trial) -> None:
        number = trial.number + sum(len(report.trials) for _, report in parts)
        on_trial(trial._replace(number=number))

    left = spec.limits.time - listing
    for index, (device, earlier) in enumerate(devices.items()):
        seconds = left / (len(devices) - index)
        report = run_on_device(
            spec, device, numbered, earlier, seconds=seconds, live=live, is_cancelled=is_cancelled
        )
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
    devices = [device for _, device in requested_devices(spec, available)]
    if earlier is None:
        return {device.id: [] for device in devices}
    carried = carried_trials(earlier, spec, devices, live_copies=live_copies)
    return {device.id: trials for device, trials in zip(devices, carried, strict=True)}


def _dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    dotted: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, Mapping) and key != "price_per_hour":
            dotted |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            dotted[key] = value
    return dotted


def _holds_objects(spec: Mapping[str, Any]) -> bool:
    trial = LiveObjects()
    trial.name(_dotted(spec))
    return bool(trial)


@contextlib.contextmanager
def _noting_ctrl_c() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event: raised inside Optuna, it would lose the trials."""
    pressed = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield pressed
        return

    def note(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pressed.set()

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
