"""Jobs that the benchmarks run in a process of their own, without batchfit.

plain.py JOB MODEL [ARGUMENTS]; the last line printed is the result, as JSON.
"""

from __future__ import annotations

import contextlib
import json
import re
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from workloads import PlainLoop, make_batch


def _status_bytes(key: str) -> int:
    return 1024 * int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _leave_spare(spare: int) -> None:
    """The other tools learn of a limit only from an allocation that fails."""
    limit = _status_bytes("VmData") + spare
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


@contextlib.contextmanager
def _in_known_words() -> Iterator[None]:
    """Rewords the other forms that running out of memory takes, which would crash Lightning."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or re.search("a primitive|bad_alloc", str(error)):
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory") from None
        raise


def resting(name: str) -> int:
    """Resident memory with the model built."""
    loop = PlainLoop(name)
    size = _status_bytes("VmRSS")
    del loop
    return size


def peak(name: str, size: str, dtype: str) -> dict[str, int]:
    """Peak resident memory of 30 steps or 20 s, each on a new batch."""
    loop, start, steps = PlainLoop(name), time.perf_counter(), 0
    while steps < 30 and time.perf_counter() - start < 20:
        loop.step(make_batch(int(size), name), dtype)
        steps += 1
    return {"bytes": _status_bytes("VmHWM"), "steps": steps}


def rate(name: str, size: str, seconds: str) -> float:
    return PlainLoop(name).rate(int(size), "fp32", float(seconds), warm_up=2)


def processor_rate(name: str, size: str, seconds: str) -> float:
    """Samples a second of the processor's time, which other work on the core does not add to."""
    loop, batch = PlainLoop(name), make_batch(int(size), name)
    loop.step(batch)
    start, steps = time.process_time(), 0
    while (used := time.process_time() - start) < float(seconds):
        loop.step(batch)
        steps += 1
    return steps * int(size) / used


def lightning(name: str, spare: str) -> int:
    import lightning
    from lightning.pytorch.tuner import Tuner

    loop = PlainLoop(name)

    class Module(lightning.LightningModule):
        batch_size = 2

        def __init__(self) -> None:
            super().__init__()
            self.model = loop.model

        def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
            with _in_known_words():
                return torch.nn.functional.cross_entropy(self.model(batch[0]), batch[1])

        def backward(self, loss: torch.Tensor) -> None:
            with _in_known_words():
                loss.backward()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), lr=1e-6)

        def train_dataloader(self) -> torch.utils.data.DataLoader:
            # Whole batches are made at once, so that loading costs Lightning no more than us.
            return torch.utils.data.DataLoader(
                Indices(), self.batch_size, collate_fn=lambda rows: make_batch(len(rows), name)
            )

    class Indices(torch.utils.data.Dataset):
        def __len__(self) -> int:
            return 10**7

        def __getitems__(self, rows: list[int]) -> list[int]:
            return rows

    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(accelerator="cpu", default_root_dir=folder, barebones=True)
        _leave_spare(int(spare))
        return Tuner(trainer).scale_batch_size(Module(), mode="power")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
