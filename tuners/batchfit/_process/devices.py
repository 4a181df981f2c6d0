"""Which devices there are, and which one a descriptor means."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

from batchfit._descriptor.names import DEVICE_KINDS, DTYPES, names_gpu
from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError
from batchfit._process.host import available_memory
from batchfit._process.launcher import NO_JOB, Launcher
from batchfit._process.timeouts import timeout
from batchfit._records.environment import Device
from batchfit_probe import registry
from batchfit_probe.protocol.messages import DeviceInfo, Failure, GpuSupport, Runtime
from batchfit_probe.serving.device_session import DeviceSession

_LISTING_SECONDS = 120


class Survey(NamedTuple):
    """One framework's view of the machine."""

    devices: list[Device]
    runtime: Runtime
    support: GpuSupport | None


def list_devices(framework: str = "auto", interpreter: str | None = None) -> list[Device]:
    """Ask a probe; the preferred device comes first."""
    return survey(framework, interpreter, with_support=False).devices


def survey(framework: str, interpreter: str | None, with_support: bool = True) -> Survey:
    host_memory = available_memory()
    with Launcher(framework, NO_JOB, None, interpreter) as launcher:
        probe = launcher.fresh()
        try:
            found, runtime = probe.call(timeout(_LISTING_SECONDS), DeviceSession.devices)
            support = None
            if with_support:
                support = probe.call(timeout(_LISTING_SECONDS), DeviceSession.gpu_support)
        except Failure as failure:
            code = failure.code or ("bad_interpreter" if interpreter else "broken_framework")
            raise JobError(code, failure.message) from None
        finally:
            probe.close()
    return Survey([public(info, runtime, host_memory) for info in found], runtime, support)


def list_all_devices(
    interpreter: str | None = None,
) -> tuple[list[Device], list[JobError]]:
    """The devices of every installed framework, and why any of those cannot be used."""
    devices, errors = [], []
    for framework in registry.backends() if interpreter else registry.installed() or ["auto"]:
        try:
            devices += list_devices(framework, interpreter)
        except JobError as error:
            errors.append(error)
    if not devices:
        raise next((error for error in errors if error.code != "missing_extra"), errors[0])
    return devices, [error for error in errors if error.code != "missing_extra"]


def public(info: DeviceInfo, runtime: Runtime, host_memory: int) -> Device:
    fields = asdict(info) | asdict(runtime)
    if info.shares_host_memory:
        fields["free_memory_bytes"] = min(host_memory, info.total_memory_bytes or host_memory)
    return Device(**fields)


def is_gpu_name(request: str) -> bool:
    return request.partition(":")[0] not in ("auto", "gpu", *DEVICE_KINDS)


def matching(request: str, devices: Sequence[Device]) -> list[Device]:
    """The devices that would do, the preferred one first."""
    kind, _, index = request.partition(":")
    if request == "auto":
        found = list(devices[:1])
    elif kind == "gpu":
        found = [device for device in devices if device.kind != "cpu"][int(index) :][:1]
    elif is_gpu_name(request):
        found = [device for device in devices if names_gpu(request, device.name)]
    else:
        found = [device for device in devices if device.id == request]
    if not found:
        have = ", ".join(dict.fromkeys(f"{device.id} ({device.name})" for device in devices))
        message = (
            f"there is no device {request!r} here for {devices[0].framework}; choose from {have}"
        )
        raise JobError("device_not_found", message)
    return found


def requested_devices(
    spec: Spec, devices: Sequence[Device], before: Sequence[Device] = ()
) -> list[tuple[str, Device]]:
    """The devices that a job runs on, each with the words that asked for it. `before` are those of
    the job that it goes on from, which may have followed its script to one."""
    if spec._follows_program():
        same = [d for d in devices if any(d.id == earlier.id for earlier in before)]
        devices = same or devices
    if spec.device == "all":
        # One of each kind of GPU; its twins would measure the same.
        firsts = {(device.kind, device.name): device for device in reversed(devices)}
        return [("all", device) for device in devices if firsts[device.kind, device.name] is device]
    asked = [spec.device] if isinstance(spec.device, str) else spec.device
    found = [(request, matching(request, devices)[0]) for request in asked]
    return list({(d.node, d.id): (request, d) for request, d in found}.values())


def support(device: DeviceInfo, dtype: str) -> str | None:
    return "native" if dtype == "as-is" else device.dtypes.get(dtype.removesuffix("-true"))


def choose_dtypes(spec: Spec, device: DeviceInfo) -> tuple[str, ...]:
    if spec.dtypes != "auto":
        return tuple(spec.dtypes)
    wanted = {"fp32", "tf32", "bf16", "fp16"}
    if spec.mode != "train":
        wanted |= {"bf16-true", "fp16-true"}
    if spec.mode == "generate":  # autocast would keep, and read for each token, weights in fp32
        wanted -= {"bf16", "fp16"}
    # Without hardware for it, fp16 on a CPU can take minutes for a single step.
    if device.kind == "cpu" and support(device, "fp16") != "native":
        wanted -= {"fp16", "fp16-true"}
    wanted -= set(device.not_automatic)
    wanted |= {spec.baseline.dtype} if spec.baseline.dtype else set()
    return tuple(dtype for dtype in DTYPES if dtype in wanted and support(device, dtype))
