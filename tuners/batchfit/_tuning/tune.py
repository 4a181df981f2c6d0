"""Tuning here, without a server."""

from __future__ import annotations

import contextlib
import itertools
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process.devices import list_devices, requested_devices
from batchfit._records.trial import Trial
from batchfit._reports.report import Report
from batchfit._tuning.combining import combine, share_of
from batchfit._tuning.live import LiveObjects
from batchfit._tuning.preflight import preflight
from batchfit._tuning.runtimes import run_on_device


def tune(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    on_trial: Callable[[Trial], None] | None = None,
    **keys: Any,
) -> Report:
    """Measure a model on this machine and recommend a batch size and dtype.

    Example:
        >>> report = tune("torchvision:resnet18", limits={"memory": "4GiB"})
        >>> report.recommendation.batch_size

    Args:
        spec: A descriptor: a file's path, a mapping, a `Spec`, or a model's name.
        on_trial: Called with each trial as it ends.
        **keys: Descriptor keys, which override those in `spec`. `model` and `dataset` may be
            live objects, and `loss`, `optimizer` and `dataset.batch` functions. They are copied
            to the probe and never changed.

    Returns:
        The report. A model that fails gives `status == "failed"` and an `error`; Ctrl-C gives
        `status == "cancelled"` with what was measured.

    Raises:
        SpecError: The descriptor cannot be used.
    """
    live = LiveObjects()
    if isinstance(spec, Mapping):
        spec = (
            Spec.load({}, live.name(_dotted(spec) | _dotted(keys)))
            if _holds_objects(spec)
            else spec
        )
    overrides = {} if live else live.name(_dotted(keys))
    loaded = preflight(Spec.load({} if spec is None else spec, overrides), bool(live))
    with tempfile.TemporaryDirectory(prefix="batchfit-") as folder:
        copied = live.pack(Path(folder)) if live else None
        with _noting_ctrl_c() as pressed:
            return _on_each_device(loaded, copied, on_trial, pressed.is_set)


def _on_each_device(
    spec: Spec,
    live: dict[str, Any] | None,
    on_trial: Callable[[Trial], None] | None,
    is_cancelled: Callable[[], bool],
) -> Report:
    started = time.monotonic()
    try:
        devices = _devices_for(spec)
    except JobError as error:
        return Report._of_failure(spec, error.code, error.message, time.monotonic() - started)
    listing, parts, counter = time.monotonic() - started, [], itertools.count()

    def numbered(trial: Trial) -> None:
        if on_trial:
            on_trial(trial.model_copy(update={"number": next(counter)}))

    left = spec.limits.time - listing
    for index, device in enumerate(devices):
        part = spec if len(devices) == 1 else share_of(spec, left / (len(devices) - index))
        report = run_on_device(part, device, numbered, live=live, is_cancelled=is_cancelled)
        parts.append((device, report))
        left -= report.elapsed_seconds
        if report.status == "cancelled":
            break
    report = combine(spec, parts)
    return report.model_copy(update={"elapsed_seconds": report.elapsed_seconds + listing})


def _devices_for(spec: Spec) -> list[str]:
    if isinstance(spec.device, str) and spec.device != "all":
        return [spec.device]  # its own probe will tell whether it exists
    available = list_devices(framework_for(spec), spec.interpreter)
    return [device.id for _, device in requested_devices(spec, available)]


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
