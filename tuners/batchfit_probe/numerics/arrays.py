"""Numerics for the frameworks that give their tensors as NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy

from batchfit_probe.numerics.agreement import is_floating


def product_error(found: Any, left: Any, right: Any) -> float:
    """The relative error of a matrix product."""
    exact = left.astype("float64") @ right
    return float(numpy.linalg.norm(found.astype("float64") - exact) / numpy.linalg.norm(exact))


def disturbed(arrays: Iterable[Any], rounding: float) -> list[Any]:
    random = numpy.random.default_rng(0)
    return [
        (array * random.normal(1, rounding, array.shape)).astype(array.dtype)
        if is_floating(array)
        else array
        for array in arrays
    ]
