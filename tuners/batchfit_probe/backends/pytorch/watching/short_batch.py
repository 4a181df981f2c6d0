"""Gives an epoch that was shortened the last batch that the real one has."""

from __future__ import annotations

import contextlib
from typing import Any


def short_batch(loader: Any, size: int, full: Any) -> Any:
    """`full` is returned where samples cannot be picked by number."""
    dataset, indices = loader.dataset, list(range(size))
    # The dataset is the user's code, and may work only within a worker.
    with contextlib.suppress(Exception):
        several = getattr(dataset, "__getitems__", None)
        return loader.collate_fn(several(indices) if several else [dataset[i] for i in indices])
    return full
