"""A job of one fixed batch size, which is measured again and again for a regression check."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

from batchfit import _units
from batchfit._errors import SpecError

# A size is fixed when these all have it.
KEYS = ("limits.min_batch_size", "limits.max_batch_size", "baseline.batch_size")


def has_fixed_size(job: Mapping[str, Any]) -> bool:
    """`job` is a descriptor's dump, with its defaults; it is empty for a probe without a job."""
    places = (key.split(".") for key in KEYS)
    sizes = {job.get(section, {}).get(name) for section, name in places}
    return len(sizes) == 1 and None not in sizes


def with_fixed_size(overrides: Mapping[str, Any], batch_size: object) -> dict[str, Any]:
    """Adds the keys that have one size measured, and none searched."""
    try:
        size = _units.parse_int(batch_size)
        if size < 1:
            raise ValueError(f"should be 1 or more, got {size}")
    except ValueError as error:
        raise SpecError([("batch_size", str(error))]) from None
    for key, allows in zip(KEYS, (operator.le, operator.ge, operator.eq), strict=True):
        given = _units.number_if_any(overrides.get(key, size))
        if not isinstance(given, int) or not allows(given, size):
            raise SpecError([(key, f"contradicts a fixed batch size of {size}; leave it out")])
    return {"limits.multiple_of": 1, **overrides, **dict.fromkeys(KEYS, size)}
