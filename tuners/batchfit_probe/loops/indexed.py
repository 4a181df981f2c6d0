"""Marks a source of batches that numbers them itself, as `tf.data`'s `enumerate` does."""

from __future__ import annotations

_MARK = "_batchfit_gives_indices"


def mark_as_indexed(source: object) -> None:
    setattr(source, _MARK, True)


def gives_indices(source: object) -> bool:
    """Whether its items are pairs of an index and a batch."""
    return _MARK in getattr(source, "__dict__", ())
