"""Sets the machine's GPUs beside what the frameworks can use, for `doctor` and before a job."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Sequence

from pydantic import BaseModel

from batchfit._analysis.unused_gpus import Cause, Installation, are_of, named
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process import devices
from batchfit._process.benches.base import DeviceBench
from batchfit._process.gpus import Gpus, gpus_on_machine
from batchfit._records.environment import Device
from batchfit._render.progress import printable
from batchfit_probe.protocol.messages import GpuSupport, Note, Runtime
from batchfit_probe.serving.device_session import DeviceSession

_log = logging.getLogger("batchfit")


class Use(BaseModel):
    """What one framework makes of one vendor's GPUs."""

    framework: str
    # How many of them it lists.
    listed: int
    # Why it cannot use them all, and the fix.
    cause: str | None = None
    # Nobody asked for it to be so.
    is_fault: bool = False


class GpusInUse(BaseModel):
    """One vendor's GPUs, as the driver shows them and as each framework does."""

    kind: str
    names: list[str]
    driver: str | None
    frameworks: list[Use]


def survey(
    found: devices.Survey, others: Sequence[str], interpreter: str | None
) -> list[GpusInUse]:
    """The framework of `found` comes first. `others` are started only if there is a GPU."""
    if not (vendors := gpus_on_machine()):
        return []
    surveys, broken = [found], []
    for framework in others:
        try:
            surveys.append(devices.survey(framework, interpreter))
        except JobError as error:
            broken.append(Use(framework=framework, listed=0, cause=error.message, is_fault=True))
    return [
        GpusInUse(
            kind=gpus.kind,
            names=gpus.names,
            driver=gpus.driver,
            frameworks=[*(_use(gpus, each, interpreter) for each in surveys), *broken],
        )
        for gpus in vendors
    ]


def find_device(request: str, found: devices.Survey, interpreter: str | None) -> Device:
    """If there is no such device, the error says why the machine's GPUs are not listed."""
    try:
        return devices.matching(request, found.devices)[0]
    except JobError as error:
        uses = [(gpus, _use(gpus, found, interpreter)) for gpus in gpus_on_machine()]
        causes = [f"The machine has {named(gpus)}. {use.cause}" for gpus, use in uses if use.cause]
        raise JobError(error.code, ". ".join([error.message, *causes[:1]])) from None


def warn_of_unusable_gpus(bench: DeviceBench, spec: Spec, request: str) -> None:
    """At once, and in the report: the job may take minutes to give an answer that nobody wants."""
    device, on_cpu = bench.device, bench.device.kind == "cpu"
    if on_cpu and spec.device not in ("auto", "all"):
        return
    vendors = [gpus for gpus in gpus_on_machine() if on_cpu or are_of(gpus, device.kind)]
    if not vendors or not (support := bench.session.call(DeviceSession.gpu_support)):
        return
    installed = _installation(bench.session.opened.runtime, support, spec.interpreter)
    for gpus in vendors:
        cause = installed.why_unused(gpus, [] if on_cpu else [device.name])
        # A probe that was started for the CPU has not looked for a GPU.
        if cause and not cause.is_deliberate and (cause.is_certain or request == "auto"):
            outcome = "runs on the CPU, not" if on_cpu else "will probably fail"
            message = f"This job {outcome} on the {named(gpus)}. {cause.message}"
            _log.warning("%s", printable(message))
            bench.notes.append(Note("gpu_unusable", message))


def _use(gpus: Gpus, found: devices.Survey, interpreter: str | None) -> Use:
    listed = [device.name for device in found.devices if are_of(gpus, device.kind)]
    cause: Cause | None = None
    if found.support:
        cause = _installation(found.runtime, found.support, interpreter).why_unused(gpus, listed)
    is_fault = bool(cause and not cause.is_deliberate)
    return Use(
        framework=found.runtime.framework,
        listed=len(listed),
        cause=cause.message if cause else None,
        is_fault=is_fault,
    )


def _installation(runtime: Runtime, support: GpuSupport, interpreter: str | None) -> Installation:
    return Installation(runtime, support, interpreter or sys.executable, os.environ)
