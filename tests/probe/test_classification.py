import pytest
import torch

from batchfit_probe.protocol.failures import classify, silent_failure
from batchfit_probe.protocol.messages import POSSIBLY_OOM

_MESSAGES = {
    "oom": [
        "CUDA out of memory. Tried to allocate 2.00 GiB",
        "HIP out of memory. Tried to allocate",
        "XPU out of memory. Tried to allocate",
        "CUDA error: out of memory",
        "HIP error: out of memory",
        "CUDA Runtime Error: cudaErrorMemoryAllocation (2): out of memory",
        "Check failed: (e == hipSuccess) is false: ROCM HIP: out of memory",
        "cuModuleLoadData failed with error: CUDA_ERROR_OUT_OF_MEMORY",
        "Check failed: (e == cudaSuccess) is false: CUDA: out of memory",
        "MIOpen Error: hipErrorOutOfMemory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: HIPBLAS_STATUS_ALLOC_FAILED when calling `hipblasCreate(handle)`",
        "MPS backend out of memory (MPS allocated: 17 GB)",
        "Invalid buffer size: 19.07 GB",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate",
        "DefaultCPUAllocator: not enough memory: you tried to allocate",
        "std::bad_alloc",
        "OOM when allocating tensor with shape[64,3]",
        "failed to allocate memory [Op:AddV2]",
        "Failed to allocate request for 1.00GiB",
        "Failed copying input tensor: Dst tensor is not initialized.",
        "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1 bytes",
        "Device(id:0) memory isn't enough and alloc failed",
        "Memory not enough: current free memory size[0]",
    ],
    POSSIBLY_OOM: [
        "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED",
        "FIND was unable to find an engine to execute this computation",
        "Unable to find a valid cuDNN algorithm to run convolution",
        "No algorithm worked!",
        'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":1016',
        "Autotuning failed for HLO",
        "Native API returns: 40 (UR_RESULT_ERROR_OUT_OF_RESOURCES)",
        "miopenStatusAllocFailed",
        "miopenStatusUnknownError",
    ],
    "size_limit": [
        "CUDA error: invalid configuration argument",
        "Expected canUse32BitIndexMath(input) to be true",
        "input tensor must fit into 32-bit index math",
        "does not support tensors with more than INT_MAX elements",
        "Check failed: work_element_count > 0",
        "Error: total bytes of NDArray > 2**32",
        "Error: product of dimension sizes > 2**31",
    ],
    "crashed": [
        "CUDA error: an illegal memory access was encountered",
        "CUDA error: the launch timed out and was terminated",
        "UR_RESULT_ERROR_DEVICE_LOST",
        "CUDALaunch Error: CUDA_ERROR_ILLEGAL_ADDRESS",
    ],
    "unsupported": [
        "The operator 'aten::odd' is not currently implemented for the MPS device",
        "Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support float64",
        "\"fft\" not implemented for 'Half'",
    ],
    "error": ["CUDA error: device-side assert triggered", "the memory bank has 3 slots"],
}


@pytest.mark.parametrize("status", _MESSAGES)
def test_each_wording_gets_its_status(status):
    found = {text: classify(RuntimeError(text)).status for text in _MESSAGES[status]}
    assert found == dict.fromkeys(_MESSAGES[status], status)


def test_the_type_is_enough_even_when_wrapped():
    assert classify(MemoryError()).status == "oom"
    wrapped = ValueError("the step failed")
    wrapped.__cause__ = torch.OutOfMemoryError("worded anew")
    assert classify(wrapped).status == "oom"


def test_only_real_failures_are_read_from_the_output():
    metal = (
        "command buffer exited with error status.\n(kIOGPUCommandBufferCallbackErrorOutOfMemory)"
    )
    assert silent_failure(metal).status == "oom"
    assert silent_failure("Ignored (00000004:SubmissionsIgnored)").status == "crashed"
    assert silent_failure("ran out of memory trying to allocate; this is not a failure") is None
