"""Proves on this machine that a device's figures can be trusted."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel

from batchfit._descriptor.names import parse_device, parse_framework
from batchfit._errors import JobError, SpecError
from batchfit._process import devices
from batchfit._process.launcher import NO_JOB, Launcher
from batchfit._process.session import ProbeSession
from batchfit._process.timeouts import timeout
from batchfit._records.environment import Device
from batchfit._tuning.preflight import find_interpreter
from batchfit._tuning.setup import GpusInUse, find_device, survey
from batchfit._units import GIB, MIB, format_bytes
from batchfit_probe import registry
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.device_session import DeviceSession

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Session = TypeVar("_Session", bound=DeviceSession)

_ALLOCATION = 256 * MIB
_OVER_THE_CAP = 8 * _ALLOCATION
_CALL_SECONDS = 90
# The tensor type that each dtype must produce, and the range that its rounding error lies in.
_EXPECTED = {
    "fp64": ("float64", 0, 1e-12),
    "fp32": ("float32", 1e-9, 1e-5),
    "tf32": ("float32", 2e-5, 2e-3),
    "fp16": ("float16", 2e-5, 5e-3),
    "bf16": ("bfloat16", 1e-3, 2e-2),
}


class Check(BaseModel):
    """One test of a device."""

    name: str
    ok: bool
    detail: str


class Examination(BaseModel):
    """All the tests of one device."""

    device: Device
    ok: bool
    checks: list[Check]
    cards: list[GpusInUse] = []


def examine(request: str, framework: str = "auto", interpreter: str | None = None) -> Examination:
    try:
        request = parse_device(request)
    except ValueError as error:
        raise SpecError([("device", str(error))]) from None
    try:
        framework = parse_framework(framework)
    except ValueError as error:
        raise SpecError([("framework", str(error))]) from None
    interpreter = interpreter and find_interpreter(interpreter, Path.cwd())
    if framework == "auto" and request == "metal":
        framework = "tensorflow"
    found = devices.survey(framework, interpreter)
    device = find_device(request, found, interpreter)
    looks_around = framework == "auto" and not interpreter
    others = [name for name in registry.installed() if looks_around and name != device.framework]
    cards = survey(found, others, interpreter)
    tests: dict[str, Callable[[DoctorProbe], tuple[bool, str] | None]] = {
        "peak memory": partial(check_peak, size=visible_allocation(device.kind)),
        "timing": check_timing,
        "out of memory": check_cap,
    }
    for dtype in device.dtypes:
        for name in (dtype, f"{dtype}-true")[: 1 + dtype.endswith("16")]:
            tests[f"dtype {name}"] = partial(check_dtype, dtype=name)
    checks = _other_frameworks(device.framework) if looks_around else []
    if request == "auto" and device.kind == "cpu":
        unused = (each.names[0] for each in cards if each.frameworks[0].is_fault)
        detail = "jobs would run on the CPU, since {} cannot use the {}".format
        checks += [Check(name="GPU", ok=False, detail=detail(device.framework, n)) for n in unused]
    with Launcher(device.framework, NO_JOB, device.id, interpreter) as launcher:
        probe = DoctorProbe(launcher, device.kind)
        try:
            for name, test in tests.items():
                try:
                    result = test(probe)
                except Failure as failure:
                    result = False, f"{failure.status}: {failure.message}"
                if result:
                    checks.append(Check(name=name, ok=result[0], detail=result[1]))
        finally:
            probe.close()
    is_ok = all(check.ok for check in checks)
    return Examination(device=device, ok=is_ok, checks=checks, cards=cards)


def _other_frameworks(examined: str) -> list[Check]:
    """A Metal plugin that does not load is a fault of this machine, whichever device was asked."""
    try:
        if examined == "tensorflow" or not metadata.version("tensorflow-metal"):
            return []
        devices.list_devices("tensorflow")
    except metadata.PackageNotFoundError:
        return []
    except JobError as error:
        return [Check(name="tensorflow-metal", ok=False, detail=error.message)]
    return [Check(name="tensorflow-metal", ok=True, detail="it loads")]


class DoctorProbe(ProbeSession):
    """A probe on the device, replaced after any failure as in a job."""

    def call(
        self, op: Callable[Concatenate[_Session, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        with self.watching(timeout(_CALL_SECONDS)):
            if not self.is_running:
                self.start()
            return super().call(op, *args, **keys)


def visible_allocation(kind: str) -> int:
    """MPS reserves heaps of 1 GiB, and serves anything smaller from the rest of one."""
    return GIB if kind == "mps" else _ALLOCATION


def check_peak(probe: DoctorProbe, size: int = _ALLOCATION) -> tuple[bool, str]:
    before, after = probe.call(DeviceSession.test_allocation, size=size)
    if before is None or after is None:
        return False, "this device has no memory counter"
    rise = after - before
    detail = f"{format_bytes(size)}, allocated and freed, raised it by {format_bytes(rise)}"
    return 0.9 <= rise / size <= 1.25, detail


def check_timing(probe: DoctorProbe) -> tuple[bool, str]:
    ratio = statistics.median(
        short / long for short, long in probe.call(DeviceSession.test_timing, rounds=7)
    )
    return 0.75 <= ratio <= 1.33, f"short synchronised blocks take {ratio:.2f}x a long run's time"


def check_cap(probe: DoctorProbe) -> tuple[bool, str] | None:
    resting, _ = probe.call(DeviceSession.test_allocation, size=MIB)
    if not probe.opened.device.takes_cap:
        return None
    cap = (resting or 0) + _ALLOCATION
    # TensorFlow takes a cap only before its first tensor.
    probe.start()
    probe.set_cap(cap)
    attempt = f"{format_bytes(_OVER_THE_CAP)} under a cap of {format_bytes(cap)}"
    try:
        probe.call(DeviceSession.test_allocation, size=_OVER_THE_CAP)
    except Failure as failure:
        probe.call(DeviceSession.test_allocation, size=MIB)
        is_recognised = failure.status in ("oom", "over_budget")
        return is_recognised, f"{attempt} gave {failure.status}, and the next probe worked"
    probe.close()
    return False, f"{attempt} was not stopped"


def check_dtype(probe: DoctorProbe, dtype: str) -> tuple[bool, str]:
    ran, error = probe.call(DeviceSession.test_dtype, dtype=dtype)
    expected, least, most = _EXPECTED[dtype.removesuffix("-true")]
    detail = f"ran as {ran}, with a rounding error of {error:.1e}"
    return ran == expected and least <= error <= most, detail
