"""Sorts exceptions and native error output into trial statuses."""

from __future__ import annotations

import re
import traceback
from pathlib import Path

from batchfit_probe.protocol.messages import POSSIBLY_OOM, Failure

_OOM_TYPES = {"OutOfMemoryError", "MemoryError", "ResourceExhaustedError"}

# The first match wins: a size limit can also mention memory.
_FRAGMENTS = {
    "size_limit": (
        "invalid configuration argument",
        "canUse32BitIndexMath",
        "32-bit index math",
        "more than INT_MAX elements",
        "work_element_count",
        "Expected more than 1 value per channel",
        "total bytes of NDArray > 2**32",
        "product of dimension sizes > 2**31",
    ),
    "oom": (
        "CUDA out of memory",
        "HIP out of memory",
        "XPU out of memory",
        "MPS backend out of memory",
        "CUDA error: out of memory",
        "HIP error: out of memory",
        "hipErrorOutOfMemory",
        "cudaErrorMemoryAllocation",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "CUDA: out of memory",
        "HIP: out of memory",
        "BLAS_STATUS_ALLOC_FAILED",
        "Invalid buffer size",
        "DefaultCPUAllocator: can't allocate memory",
        "DefaultCPUAllocator: not enough memory",
        "std::bad_alloc",
        "OOM when allocating",
        "failed to allocate memory",
        "Failed to allocate request for",
        "Dst tensor is not initialized",
        "RESOURCE_EXHAUSTED: Out of memory",
        "emory isn't enough and alloc failed",
        "Memory not enough",
        "Allocate memory failed",
        "failed with error: out of memory",
        "kIOGPUCommandBufferCallbackErrorOutOfMemory",
    ),
    POSSIBLY_OOM: (
        # On a MIG slice, torch trips while it words its out-of-memory error.
        "NVML_SUCCESS == r INTERNAL ASSERT FAILED",
        "CUDNN_STATUS_NOT_SUPPORTED",
        "CUDNN_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_INTERNAL_ERROR",
        "CUBLAS_STATUS_NOT_INITIALIZED",
        "unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm",
        "No algorithm worked!",
        "Autotuning failed",
        "UR_RESULT_ERROR_OUT_OF_RESOURCES",
        "could not create a primitive",
        "miopenStatusAllocFailed",
        "miopenStatusUnknownError",
        "insufficient shared memory",
        "unable to allocate shared memory",
    ),
    "crashed": (
        "illegal memory access",
        # TVM's launches give the driver's name of an error, without its description.
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "CUDA_ERROR_LAUNCH_FAILED",
        "CUDA_ERROR_LAUNCH_TIMEOUT",
        "launch timed out",
        "unspecified launch failure",
        "UR_RESULT_ERROR_DEVICE_LOST",
        "command buffer exited with error status",
        "SubmissionsIgnored",
    ),
    "unsupported": (
        "not currently implemented for the MPS device",
        "doesn't support float64",
        "not implemented for 'Half'",
        "not implemented for 'BFloat16'",
        "not implemented for 'Double'",
        "unsupported ScalarType BFloat16",
        "no kernel image is available",
        "Attempting to unscale FP16 gradients",
        "are unsafe to autocast",
        "Unsupported data type!",
        "No OpKernel was registered",
        "Could not find device for node",
        "not in the list of allowed values",
        "could not find registered platform",
    ),
}

# Metal reports these on stderr only, and carries on with wrong results.
_SILENT_FAILURES = re.compile(
    "kIOGPUCommandBufferCallbackError|command buffer exited with error status|SubmissionsIgnored"
)
_OWN_FOLDER = str(Path(__file__).parents[1])


def status_of(text: str) -> str | None:
    for status, fragments in _FRAGMENTS.items():
        if any(fragment in text for fragment in fragments):
            return status
    return None


def classify(error: BaseException) -> Failure:
    if isinstance(error, Failure):
        return error
    causes = _causes(error)
    status = status_of("\n".join(map(str, causes)))
    types = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if types & _OOM_TYPES:
        status = "oom"
    summary = f"{type(error).__name__}: {error}".strip()[:2000]
    return Failure(status or "error", summary, traceback=_user_traceback(error))


def silent_failure(output: str) -> Failure | None:
    """The failure that native code reported in `output` without raising, if there is one."""
    lines = [line.strip() for line in output.splitlines() if _SILENT_FAILURES.search(line)]
    if not lines:
        return None
    text = " ".join(lines)
    return Failure(status_of(text) or "crashed", text[:500])


def _causes(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _user_traceback(error: BaseException) -> str:
    """The traceback from the first frame that is not the probe's own."""
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_OWN_FOLDER):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))[-8000:]
