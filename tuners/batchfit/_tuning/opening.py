"""Gets a device ready for a job: its lock, a probe on it, and the job's data."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

from batchfit._descriptor.frameworks import framework_for, slow_imports
from batchfit._descriptor.script_processes import gpus_wanted
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process import devices
from batchfit._process.benches.base import DeviceBench
from batchfit._process.benches.choosing import bench_for
from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from batchfit._process.gpus import visible_gpus
from batchfit._process.host import available_memory
from batchfit._process.launcher import Launcher
from batchfit._process.neighbours import Neighbours
from batchfit._process.protection.protection import Protection
from batchfit._records.environment import Environment
from batchfit._search.loop import job_error
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.outlook import Outlook
from batchfit._tuning.following import Placement
from batchfit._tuning.setup import find_device, warn_of_unusable_gpus
from batchfit._units import GIB
from batchfit._version import __version__
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import KILLED, Failure

# With less than this free, a second interpreter would crowd the one that is measuring.
_ROOM_FOR_A_SPARE = 4 * GIB


@dataclass(frozen=True)
class Caller:
    """What the one who runs a job gives it, beside the descriptor."""

    # A service's code folders.
    allowed: list[str] | None = None
    # The copies of live objects.
    live: dict[str, Any] | None = None
    # For a script or a live trainer.
    protection: Protection | None = None
    on_output: Callable[[str], None] | None = None
    is_cancelled: Callable[[], bool] = lambda: False
    # Hears of each trial before it begins.
    on_outlook: Callable[[Outlook], None] | None = None
    # Hears that the job waits for its device, and that it has got it.
    on_waiting: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Sharing:
    """For one side of a check. The sides hold the device together, and confirm nothing."""

    lock: DeviceLock
    bench: type[DeviceBench]
    # Its processes start with these.
    variables: dict[str, str]


@dataclass(frozen=True)
class OpenDevice:
    """A device that is this job's alone."""

    bench: DeviceBench
    environment: Environment
    neighbours: Neighbours


def job_of(spec: Spec, live: dict[str, Any] | None) -> Job:
    """The descriptor as a probe gets it."""
    preload = [*slow_imports(spec), *(live or {}).get("preload", [])]
    return cast(Job, spec.model_dump(mode="json") | {"live": live, "preload": preload})


@contextlib.contextmanager
def open_device(
    spec: Spec,
    placement: Placement,
    clock: JobClock,
    caller: Caller,
    sharing: Sharing | None = None,
) -> Iterator[OpenDevice]:
    framework, job, request = framework_for(spec), job_of(spec, caller.live), placement.device
    job["variables"] = placement.variables
    if devices.is_gpu_name(request):
        request = _find(request, spec)
    first_asked, gpus = request, _gpus_to_hold(spec, request)
    with contextlib.closing(DeviceLock(clock, caller.on_waiting)) as own_lock:
        lock, kind = (sharing.lock, sharing.bench) if sharing else (own_lock, bench_for(spec))
        lock.take(request, gpus)
        while True:
            host_memory, neighbours = available_memory(), Neighbours()
            launcher = Launcher(
                framework, job, request, spec.interpreter, caller.on_output, caller.protection, gpus
            )
            launcher.environment |= sharing.variables if sharing else {}
            bench = kind(launcher, request.partition(":")[0], clock, caller.allowed)
            with launcher, contextlib.closing(bench):
                # A race has no confirmation for the spare to run.
                confirms = bench.confirms_unforked and not OBJECTIVES[spec._objective()].races
                if host_memory > _ROOM_FOR_A_SPARE and confirms and not sharing:
                    launcher.prepare_fresh()
                environment = _open(bench, spec, request, host_memory)
                request = bench.device.id
                # After a wait for the device that `auto` turned out to mean, start again.
                if not lock.take(request, gpus):
                    warn_of_unusable_gpus(bench, spec, first_asked)
                    bench.notes += placement.notes()
                    yield OpenDevice(bench, environment, neighbours)
                    return


def _gpus_to_hold(spec: Spec, first: str) -> int:
    """No more than there are; a probe then says that they are too few."""
    if (wanted := gpus_wanted(spec)) == 1:
        return 1
    kind, _, number = first.partition(":")
    there = visible_gpus(kind) - int(number or 0)
    return max(1, min(wanted or there, there))


def _find(request: str, spec: Spec) -> str:
    found = devices.survey(framework_for(spec), spec.interpreter)
    return find_device(request, found, spec.interpreter).id


def _open(bench: DeviceBench, spec: Spec, request: str, host_memory: int) -> Environment:
    try:
        bench.open(host_memory, spec.limits.memory)
    except Failure as failure:
        if failure.status == KILLED:
            raise
        if failure.code == "device_not_found":
            _find(request, spec)  # its error lists what there is
        if spec.interpreter and not failure.code:
            fix = "set interpreter to a Python 3.10 or later that has the framework"
            raise JobError("bad_interpreter", f"{failure.message}; {fix}") from None
        raise job_error(failure, "broken_framework") from None
    # The probe sees its one GPU as number 0.
    if ":" in request and ":" in bench.device.id:
        bench.device = replace(bench.device, id=f"{bench.device.kind}:{request.partition(':')[2]}")
    runtime = bench.session.opened.runtime
    return Environment(
        devices=[devices.public(bench.device, runtime, host_memory)],
        driver=bench.device.driver,
        host=socket.gethostname(),
        batchfit_version=__version__,
        **vars(runtime),
    )
