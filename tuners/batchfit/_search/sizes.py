"""The batch sizes that the limits allow."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchfit._descriptor.spec import Spec
from batchfit._errors import JobError

ROUND = 8
_MOST_DOUBLINGS = 6


@dataclass(frozen=True)
class Sizes:
    """The allowed sizes in rising order, with ways to pick among them."""

    values: Sequence[int]
    # The bounds themselves, which need not be allowed sizes.
    low: int
    high: int

    @classmethod
    def allowed(cls, spec: Spec, dataset_size: int | None = None) -> Sizes:
        limits = spec.limits
        low, high, step = limits.min_batch_size, limits.max_batch_size, limits.multiple_of
        if dataset_size is not None:
            high = min(high, math.ceil(dataset_size / spec.world_size))
        values: Sequence[int] = range(math.ceil(low / step) * step, high + 1, step)
        rules = [f"is from {low} to {high}", f"is a multiple of {step}"][: 1 + (step > 1)]
        if limits.effective_batch_size:
            total = limits.effective_batch_size // spec.world_size
            small = [n for n in range(1, math.isqrt(total) + 1) if total % n == 0]
            values = sorted({n for d in small for n in (d, total // d) if n in values})
            rules.append(f"divides {total}")
        if not values:
            data = f" (the dataset has {dataset_size} samples)" if dataset_size else ""
            message = f"no batch size {' and '.join(rules)}{data}; loosen the limits"
            raise JobError("no_batch_size", message)
        return cls(values, low, high)

    def around(self, own: int, accumulation: int | None) -> Sizes:
        """Those that keep the effective batch, or double it again and again. Where accumulation
        cannot be set it is None, and the own size is also halved, in case that does not fit."""
        total = own * (accumulation or 1)
        if accumulation:
            small = [n for n in range(1, math.isqrt(total) + 1) if total % n == 0]
            kept = {n for divisor in small for n in (divisor, total // divisor)}
        else:
            kept = {own >> power for power in range(own.bit_length())}
        doubled = {total << power for power in range(1, _MOST_DOUBLINGS + 1)}
        return replace(self, values=sorted(n for n in kept | doubled if n in self) or self.values)

    def __contains__(self, size: int) -> bool:
        return self.at_most(size) == size

    def at_most(self, size: float) -> int:
        """The largest allowed size up to `size`; 0 if there is none."""
        index = bisect.bisect_right(self.values, size)
        return self.values[index - 1] if index else 0

    def above(self, size: float) -> int:
        """The smallest allowed size beyond `size`; 0 if there is none."""
        index = bisect.bisect_right(self.values, size)
        return self.values[index] if index < len(self.values) else 0

    def rounded_down(self, size: int) -> int:
        """The largest allowed multiple of 8 up to `size`, or else `size`."""
        start = bisect.bisect_right(self.values, size)
        near = self.values[max(0, start - ROUND) : start]
        return next((n for n in reversed(near) if n % ROUND == 0), size)

    def between(self, low: int, high: int) -> int:
        """The roundest allowed size near the geometric middle; 0 if there is none."""
        middle = math.sqrt(low * high)
        for power in range(high.bit_length(), -1, -1):
            size = self.at_most(round(middle / 2**power) * 2**power)
            if size and abs(math.log(size / middle)) <= math.log(high / low) / 4:
                return size
        return next((n for n in (self.at_most(middle), self.above(middle)) if low < n < high), 0)
