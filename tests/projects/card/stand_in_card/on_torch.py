"""The stand-in GPU under real PyTorch, for scripts. Their tensors are tiny and stay on the CPU,
and the layer `Work` gives each of their steps a real model's time and memory on the stand-in."""

import atexit
import json
import math
import os
import time
from pathlib import Path

import torch

from stand_in_card.card import Card, Hardware
from stand_in_card.network import Costs, Network

_FILE = Path(os.environ["STAND_IN_CARD_FILE"])
GPU = Card(Hardware(**json.loads(_FILE.read_text())), _FILE.with_suffix(".heat"))
_DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16"}


def _on_the_cpu(kind):
    original = kind.__init__

    def init(self, device_type="cpu", *args, **keys):
        original(self, "cpu", *args, **keys)

    kind.__init__ = init


_on_the_cpu(torch.autocast)
_on_the_cpu(torch.amp.GradScaler)


def show_to(framework):
    """Makes it the first device of batchfit's PyTorch backend."""
    from batchfit_probe.backends.pytorch.devices.cpu import Cpu
    from batchfit_probe.backends.pytorch.devices.discrete import DiscreteGpu

    class Gpu(DiscreteGpu):
        kind, api = "cuda", GPU
        # With any other type, scripts are seen to run on the CPU beside it.
        torch_type = os.environ.get("STAND_IN_CARD_TYPE", "cpu")

        @classmethod
        def count(cls):
            return int(os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"))

        @classmethod
        def dtypes(cls, index):
            bf16 = "native" if GPU.hardware.has_bf16 else "emulated"
            return {"fp32": "native", "fp16": "native", "bf16": bf16}

        @classmethod
        def driver(cls, index):
            return "stand-in"

        def _searches_kernels(self):
            return torch.backends.cudnn.benchmark

    framework.Torch.device_classes = (Gpu, Cpu)


class Work(torch.nn.Module):
    """With `STAND_IN_CARD_BUDGET` set, the run is capped at that and prints its steady rate."""

    def __init__(self, **costs):
        super().__init__()
        self._network = Network(Costs(**costs), GPU, "fp32", True, math.inf)
        self._steps = []
        if budget := os.environ.get("STAND_IN_CARD_BUDGET"):
            GPU.allocator.cap = int(budget) - GPU.hardware.context_mib * 2**20
            atexit.register(self._report)

    def forward(self, inputs):
        is_mixed = torch.is_autocast_enabled("cpu")
        dtype = _DTYPES[torch.get_autocast_dtype("cpu")] if is_mixed else "fp32"
        self._network.trains = torch.is_grad_enabled()
        self._network.step(len(inputs), dtype)
        self._network.update()
        self._steps.append((len(inputs) * self._network.trains, GPU.end_of_queue()))
        return inputs

    def _report(self):
        """Of the full training steps that follow two others."""
        size, steps = max(size for size, _ in self._steps), self._steps
        runs = zip(steps, steps[1:], steps[2:], strict=False)
        gaps = [c[1] - b[1] for a, b, c in runs if a[0] == b[0] == c[0] == size]
        print(json.dumps({"samples_per_second": size * len(gaps) / sum(gaps)}))


def loaded(batch, milliseconds):
    """A pair of inputs and targets, once each of its samples has taken this long to read."""
    time.sleep(len(batch[0]) * milliseconds / 1000)
    return batch
