"""Trains the small CNN in a plain loop: rerun.py DEVICE BATCH_SIZE BYTES_HELD_BY_OTHERS."""

import json
import resource
import sys
import time
from pathlib import Path

import torch

import nets

device, size, held_by_others = torch.device(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
model = nets.cnn().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)
images, labels = (part.to(device) for part in nets.pictures(size))


def train(steps: int) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model(images), labels)).backward()
        optimizer.step()
    loss.item()  # waits for the device
    return (time.perf_counter() - start) / steps


def memory() -> int:
    """A caching allocator gives nothing back by itself, so on a GPU this is the peak too."""
    if device.type == "cpu" and sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if device.type == "cpu":
        # On Linux, `ru_maxrss` begins at the parent's.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    free, total = getattr(torch, device.type).mem_get_info(device)
    return total - free - held_by_others


train(2)
seconds = train(max(5, round(1 / train(2))))
print(json.dumps({"samples_per_second": size / seconds, "bytes": memory()}))
