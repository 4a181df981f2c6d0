"""A stand-in model: what its steps allocate on the GPU, and how long they take."""

import contextlib
import math
import random
from dataclasses import dataclass

from batchfit_probe.numerics.precision import PRECISIONS
from stand_in_card.allocator import MIB, OutOfMemoryError

# Each layer's share of the activations; the weights grow as these shrink.
_SHARES = [share / 31 for share in (8, 6, 5, 4, 3, 2, 2, 1)]
_TILE, _LARGEST_SCRATCH = 8, 8000 * MIB
# The allocator has settled after this many steps on a shape. Later ones only take their time.
_STEPS_WITH_MEMORY = 6


@dataclass(frozen=True)
class Costs:
    """Sizes and times are those of fp32."""

    seed: int = 0
    weights_mib: float = 100
    sample_mib: float = 80
    host_ms: float = 10
    fixed_ms: float = 5
    sample_ms: float = 1
    half_speedup: float = 2
    search_seconds: float = 1
    # Above this batch size a kernel makes an illegal access.
    faults_above: int | None = None

    def gpu_seconds(self, size, dtype, has_bf16):
        """Of one step at the full clock."""
        precision = PRECISIONS[dtype]
        speedup = {"fp32": 1, "tf32": math.sqrt(self.half_speedup)}.get(dtype, self.half_speedup)
        if precision.arithmetic == "bf16" and not has_bf16:
            speedup = 0.25
        # Casting costs time, and tensor cores work on whole tiles.
        speedup *= 0.9 if precision.is_mixed else 1
        tiled = -(-size // _TILE) * _TILE if precision.is_half and size > _TILE else size
        # Each octave of sizes gets another kernel.
        kernel = random.Random(f"{self.seed} {dtype} {size.bit_length()}").uniform(0.97, 1.03)
        return (self.fixed_ms + self.sample_ms * tiled * kernel / speedup) / 1000

    def host_seconds(self, dtype):
        return self.host_ms / 1000 * (1.2 if PRECISIONS[dtype].is_mixed else 1)

    def activation_bytes(self, size, dtype):
        precision = PRECISIONS[dtype]
        share = 0.6 if precision.is_mixed else 0.5 if precision.is_half else 1
        return size * self.sample_mib * MIB * share


class Network:
    def __init__(self, costs, card, dtype, trains, steps_with_memory=_STEPS_WITH_MEMORY):
        self.costs, self._gpu, self.trains = costs, card, trains
        self._steps_with_memory = steps_with_memory
        whole = costs.weights_mib * MIB * (1 if PRECISIONS[dtype].weights == "float32" else 0.5)
        self._sizes = [whole * share for share in reversed(_SHARES)]
        self._weights = [card.tensor(size) for size in self._sizes]
        card.block_host(whole / 2**30)  # making them, and copying them over
        self.release()

    def release(self):
        self._gradients, self._moments, self._output = [], [], None
        self._shape, self._steps = None, 0

    def step(self, size, dtype):
        if self._shape != (size, dtype):
            self._shape, self._steps = (size, dtype), 0
            self._seconds = self.costs.gpu_seconds(size, dtype, self._gpu.hardware.has_bf16)
        self._steps += 1
        if self._steps <= self._steps_with_memory:
            self._allocate([self.costs.activation_bytes(size, dtype) * s for s in _SHARES])
        faults = size > (self.costs.faults_above or math.inf)
        self._gpu.launch(self.costs.host_seconds(dtype), self._seconds, faults)

    def update(self):
        if self.trains and self._steps <= self._steps_with_memory:
            tensor = self._gpu.tensor
            self._moments = self._moments or [tensor(size) for size in 2 * self._sizes]
            # Adam's temporaries, all at once as in its `foreach` form.
            _ = [tensor(size) for size in self._sizes]

    def _allocate(self, layers):
        tensor, kept = self._gpu.tensor, []
        self._gradients = []
        if self._gpu.load_kernels(self._shape) and self.costs.search_seconds:
            self._search_kernels(layers[0])
        for size in layers:
            workspace = tensor(size / 2)
            kept = [*(kept if self.trains else kept[-1:]), tensor(size)]
            del workspace
        self._output = tensor(layers[-1] / 100)
        flowing = None
        while self.trains and kept:
            flowing = [tensor(layers[len(kept) - 1]), flowing and flowing[0]]
            self._gradients.append(tensor(self._sizes[len(kept) - 1]))
            kept.pop()

    def _search_kernels(self, layer):
        """Tries each algorithm with its own scratch, skips those that do not fit, and then gives
        the scratch back."""
        draw = random.Random(f"{self.costs.seed} {self._shape}")
        for _ in range(3):
            with contextlib.suppress(OutOfMemoryError):
                self._gpu.tensor(min(_LARGEST_SCRATCH, draw.uniform(0, 2) * layer))
            self._gpu.empty_cache()
        self._gpu.block_host(self.costs.search_seconds)
