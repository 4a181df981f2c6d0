"""When results are finite, and when two runs of a model count as computing the same thing.

A tensor here is a NumPy array or a PyTorch tensor, so that neither needs the other installed.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.protocol.messages import Failure

# A larger error passes if fp32 itself moves this much from rounding-sized noise or a new seed.
_SENSITIVITY_FACTOR = 3
# A sketch keeps this many values of each tensor, so that no second copy of the gradients is needed.
_KEPT_PER_TENSOR = 4096

# Each by quantity (outputs, loss, gradients): its tensors, a sample of them, its relative error.
Tensors = Mapping[str, Sequence[Any]]
Sketch = dict[str, Sequence[float]]
Errors = dict[str, float]


class Standard(NamedTuple):
    """How closely two runs must agree."""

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
    subject = f"{'compiled ' if is_compiled else ''}{dtype} differs from fp32"
    return Standard(
        subject,
        {"outputs": 0.05, "loss": 0.05, "gradients": 0.2},
        2**-8 if PRECISIONS[dtype].computes_in == "bfloat16" else 2**-11,
    )


def against_cpu(kind: str) -> Standard:
    tolerance = {"outputs": 0.01, "loss": 0.01, "gradients": 0.05}
    return Standard(f"fp32 on {kind} differs from the CPU", tolerance, 2**-16)


def against_source(dtype: str) -> Standard:
    tolerance = 0.05 if PRECISIONS[dtype].is_half else 0.01
    return Standard(f"compiled {dtype} differs from the source model", {"outputs": tolerance}, 0)


def has_reference(dtype: str, is_compiled: bool) -> bool:
    """Whether plain fp32 computes it in a more trusted way."""
    return dtype not in ("fp32", "fp64", "as-is") or (is_compiled and dtype == "fp32")


def is_floating(tensor: Any) -> bool:
    return "float" in str(tensor.dtype)


def not_finite(results: Tensors) -> list[str]:
    """Minus infinity passes in outputs: masked logits hold it on purpose."""

    def is_finite(name: str, tensor: Any) -> bool:
        if not is_floating(tensor) or 0 in tensor.shape:
            return True
        may_be_masked = name == "outputs" and tensor.ndim > 0
        return float(tensor.max()) < math.inf and (may_be_masked or float(tensor.min()) > -math.inf)

    return [name for name, found in results.items() if not all(is_finite(name, t) for t in found)]


def require_finite(results: Tensors, dtype: str) -> None:
    if broken := not_finite(results):
        raise Failure("numerics", f"NaN or infinite {' and '.join(broken)} in {dtype}")


def thin(tensors: Iterable[Any]) -> Sequence[float]:
    """Evenly spaced values, weighted so that the norm matches that of the whole."""
    kept = array("d")
    for tensor in filter(is_floating, tensors):
        # An odd stride does not fall in step with power-of-two rows.
        stride = math.prod(tensor.shape) // _KEPT_PER_TENSOR | 1
        kept.extend(value * stride**0.5 for value in tensor.reshape(-1)[::stride].tolist())
    return kept


def relative_error(found: Sequence[float], expected: Sequence[float]) -> float:
    pairs = zip(found, expected, strict=True)
    distance = sum((a - b) * (a - b) for a, b in pairs if math.isfinite(b))
    return math.sqrt(distance / max(sum(b * b for b in expected if math.isfinite(b)), 1e-24))


def relative_errors(sketch: Sketch, reference: Sketch) -> Errors:
    # Shapes differ when the values decide them, as in a detector's boxes.
    return {
        name: relative_error(sketch[name], expected)
        for name, expected in reference.items()
        if expected and len(sketch[name]) == len(expected)
    }
