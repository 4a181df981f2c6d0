"""When two runs of a model count as computing the same thing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from batchfit_probe.protocol.messages import Failure, Note

# A larger error passes if fp32 itself moves this much from rounding-sized noise or a new seed.
_SENSITIVITY_FACTOR = 3
# A sketch keeps this many values of each tensor, so that no second copy of the gradients is needed.
_KEPT_PER_TENSOR = 4096
MAX_SCALE_HALVINGS = 20
CPU_CHECK_SIZE = 2
REFERENCE_DTYPES = ("fp32", "fp64", "as-is")

# The relative error of each quantity: outputs, loss, gradients.
Errors = dict[str, float]


class Standard(NamedTuple):
    subject: str
    # Errors that pass without question.
    tolerance: Errors
    # The relative size of one rounding.
    rounding: float

    def require(self, errors: Errors, disturbed: Callable[[], Errors]) -> None:
        """`disturbed` gives the reference's own errors with `rounding` of noise in its weights."""
        if all(error <= self.tolerance[name] for name, error in errors.items()):
            return
        floors = disturbed()
        # One number can stay put by chance; the outputs behind it cannot.
        floors["loss"] = max(floors.get("loss", 0), floors.get("outputs", 0))
        for name, error in errors.items():
            allowed = max(self.tolerance[name], _SENSITIVITY_FACTOR * floors.get(name, math.inf))
            if error > allowed:
                found = f"by {error:.0%} in the {name}, where {allowed:.0%} is allowed"
                raise Failure("numerics", f"{self.subject} {found}")


def against_fp32(dtype: str, is_compiled: bool) -> Standard:
    return Standard(
        f"{'compiled ' if is_compiled else ''}{dtype} differs from fp32",
        {"outputs": 0.05, "loss": 0.05, "gradients": 0.2},
        2**-8 if dtype.startswith("bf16") else 2**-11,
    )


def against_cpu(kind: str) -> Standard:
    tolerance = {"outputs": 0.01, "loss": 0.01, "gradients": 0.05}
    return Standard(f"fp32 on {kind} differs from the CPU", tolerance, 2**-16)


def against_source(dtype: str) -> Standard:
    tolerance = 0.05 if "16" in dtype else 0.01
    return Standard(f"compiled {dtype} differs from the source model", {"outputs": tolerance}, 0)


def has_reference(dtype: str, is_compiled: bool) -> bool:
    return dtype not in REFERENCE_DTYPES or (is_compiled and dtype == "fp32")


def stride(count: int) -> int:
    """An odd stride does not fall in step with power-of-two rows."""
    return count // _KEPT_PER_TENSOR | 1


def unchecked(cause: str) -> Note:
    return Note(
        "numerics_partial",
        f"Results are finite, but were not fully compared with a reference: {cause}. "
        "Compare a short run's loss with fp32 before relying on it.",
    )
