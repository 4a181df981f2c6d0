from __future__ import annotations

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from batchfit_probe.interfaces import Device
from batchfit_probe.messages import DeviceInfo


class TorchDevice(Device):
    """Constructing one opens the first visible device of its kind; the tuner has pinned it."""

    kind: ClassVar[str]
    torch_type: ClassVar[str]

    @classmethod
    @abstractmethod
    def count(cls) -> int: ...

    @classmethod
    @abstractmethod
    def describe(cls, index: int) -> DeviceInfo: ...

    @contextlib.contextmanager
    def hidden_synchronizations(self) -> Iterator[list[str]]:
        """Yields a list that ends up holding each source line that waited for the device."""
        yield []
