"""The optimizers and loaders that a watched program builds and never uses."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from batchfit_probe.hooks import wrap


class UnusedParts:
    """Libraries wrap and rebuild both, so they go by their weights and their datasets."""

    def __init__(self) -> None:
        self._optimizers: list[tuple[str, set[int]]] = []
        self._stepped: set[int] = set()
        self._loaders: dict[int, str] = {}
        self._read: set[int] = set()
        wrap(DataLoader, "__init__", self._build)
        wrap(DataLoader, "__iter__", self._iterate)

    def note_optimizer(self, optimizer: Any) -> None:
        self._optimizers.append((_caller(), _weights(optimizer)))

    def note_step(self, optimizer: Any) -> None:
        self._stepped |= _weights(optimizer)

    def found(self) -> list[str]:
        idle = (where for where, own in self._optimizers if own and not own & self._stepped)
        unread = (where for dataset, where in self._loaders.items() if dataset not in self._read)
        return [
            *(f"the optimizer{where} never stepped" for where in idle),
            *(f"the loader{where} was never read" for where in unread),
        ]

    def _build(self, original: Any, loader: Any, *args: Any, **keys: Any) -> None:
        original(loader, *args, **keys)
        self._loaders.setdefault(id(loader.dataset), _caller())

    def _iterate(self, original: Any, loader: Any) -> Any:
        self._read |= {id(loader.dataset), id(getattr(loader.dataset, "dataset", None))}
        return original(loader)


def _weights(optimizer: Any) -> set[int]:
    return {id(weight) for group in optimizer.param_groups for weight in group["params"]}


def _caller() -> str:
    """The nearest line of the program's own."""
    frame = sys._getframe(1)
    while frame.f_back and {"site-packages", "batchfit_probe"} & {
        *Path(frame.f_code.co_filename).parts
    }:
        frame = frame.f_back
    return f" of {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
