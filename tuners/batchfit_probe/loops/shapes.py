"""What the first call on each shape costs a GPU, kept out of a watched loop's time and memory."""

from __future__ import annotations

import math
from collections import Counter

from batchfit_probe.interfaces import Device
from batchfit_probe.loops.events import Backward, Event, Forward, OptimizerMade, Shape

# A model, whether it keeps gradients, and its inputs' shapes, which may be unknown.
Call = tuple[int, bool, tuple[Shape, ...]]

# Beyond so many, new shapes are what the program always pays for.
_MOST_NEW = 12
# One model's training inputs vary if they have more shapes than an epoch's end explains.
_FEW_SHAPES = 4
_MOST_KEPT = 1000


class NewShapes:
    """A kernel search takes all the scratch memory that it can get, and would do without it."""

    def __init__(self, device: Device) -> None:
        # How many shapes have made the device search or compile.
        self.count = 0
        # Whether the watcher knows a call's shapes before it runs.
        self.is_told_before = True
        self._device = device
        self._seen: set[Call] = set()
        self._per_model: Counter[int] = Counter()
        # The calls whose search is still going on, and the peak from before it.
        self._searching: list[Call] = []
        self._peak_before = 0
        # The peaks, scratch included, of the calls that have not been made again since.
        self._unrepeated: dict[Call, int] = {}
        self._repeated: set[Call] = set()
        self._trains = False

    @property
    def is_settled(self) -> bool:
        """Whether a step has shown its peak without a search."""
        has_shown = self._repeated or not self._unrepeated or self.count >= _MOST_NEW
        return bool(has_shown) and not self._searching

    def before_call(self, call: Call) -> None:
        is_new = self.count < _MOST_NEW and call not in self._seen
        if is_new and not self._searching and self._device._searches_kernels():
            self._note_peak()

    def record(self, event: Event) -> None:
        if isinstance(event, Forward) and event.shapes:
            self.after_call((event.module, event.has_gradients, event.shapes))
        elif isinstance(event, Backward | OptimizerMade):
            self._trains = True
            self._end_search()

    def after_call(self, call: Call) -> None:
        if len(self._seen) > _MOST_KEPT:
            return
        if call not in self._seen:
            self._seen.add(call)
            self._note_new(call)
        elif call in self._searching and not self._trains:
            self._end_search()  # it infers without switching gradients off
        elif call not in self._searching:
            self._unrepeated.pop(call, None)
            self._repeated.add(call)
        # A backward pass has kernels of its own to find.
        if not any(has_gradients for _, has_gradients, _ in (call, *self._searching)):
            self._end_search()

    def peak_bytes(self) -> int | None:
        """A call that has been made only once counts with its scratch, unless it is a small one."""
        if (peak := self.settled_peak_bytes()) is None:
            return None
        larger = (own for call, own in self._unrepeated.items() if not self._is_covered(call))
        return max(peak, *larger, 0)

    def settled_peak_bytes(self) -> int | None:
        if self._searching:
            return self._peak_before
        peak = self._device.peak_bytes()
        return peak and max(peak, self._peak_before)

    def reset_peak(self) -> None:
        """For another setting in the same process."""
        self._device.empty_cache()
        self._device.reset_peak()
        self.count = self._peak_before = 0
        self._repeated.clear()
        self._unrepeated.clear()
        self._per_model.clear()

    def _is_covered(self, call: Call) -> bool:
        alike = (own for own in self._repeated if own[0] == call[0] and own[1] >= call[1])
        return any(0 < _values(call) <= _values(own) for own in alike)

    def _note_new(self, call: Call) -> None:
        device, (model, has_gradients, _) = self._device, call
        self._per_model[model] += has_gradients or not self._trains
        if self._per_model[model] > _FEW_SHAPES:
            device._count_live_tensors()
        if self.count < _MOST_NEW and device._prepares_shapes():
            self.count += 1
            self._searching += [call] * device._searches_kernels()

    def _end_search(self) -> None:
        if self._searching:
            self._unrepeated |= dict.fromkeys(self._searching, self._device.peak_bytes() or 0)
            self._searching.clear()
            self._device._forget_kernel_search()
        elif not self.is_told_before and self._device._searches_kernels():
            self._note_peak()

    def _note_peak(self) -> None:
        self._peak_before = max(self._peak_before, self._device.peak_bytes() or 0)


def _values(call: Call) -> int:
    return sum(math.prod(length or 1 for length in shape) for shape in call[2])
