"""What PyTorch adds to a device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import ClassVar

from batchfit_probe.interfaces import Device


class TorchDevice(Device):
    """`torch_type` is its name in `torch.device`."""

    torch_type: ClassVar[str]
    # Whether the peak of a GPU includes the freed blocks that its allocator keeps.
    counts_cache = True

    def _count_live_tensors(self) -> None:
        self.counts_cache = False

    @contextlib.contextmanager
    def hidden_synchronizations(self) -> Iterator[list[str]]:
        """Yields a list that ends up holding each source line that waited for the device."""
        yield []
