"""A stand-in for NVIDIA's management library. Replacing a name that it lacks is an error."""

import time
from types import SimpleNamespace

import pynvml


def install(monkeypatch, gpus=(("Stand-in A100", (8, 0)),), driver=("580.65", 13000)):
    """Returns its state, which a test may change: `contexts` are bytes by process id."""
    state = SimpleNamespace(contexts={}, busy=lambda: 0, millijoules=lambda: 1e5 * time.monotonic())
    functions = {
        "nvmlInit": lambda: None,
        "nvmlSystemGetDriverVersion": lambda: driver[0],
        "nvmlSystemGetCudaDriverVersion": lambda: driver[1],
        "nvmlDeviceGetCount": lambda: len(gpus),
        "nvmlDeviceGetHandleByIndex": lambda index: gpus[index],
        "nvmlDeviceGetHandleByUUID": lambda uuid: gpus[0],
        "nvmlDeviceGetName": lambda card: card[0],
        "nvmlDeviceGetCudaComputeCapability": lambda card: card[1],
        "nvmlDeviceGetUtilizationRates": lambda card: SimpleNamespace(gpu=state.busy()),
        "nvmlDeviceGetTotalEnergyConsumption": lambda card: state.millijoules(),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [
            SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in state.contexts.items()
        ],
    }
    for name, function in functions.items():
        monkeypatch.setattr(pynvml, name, function)
    return state
