"""What each dtype of a descriptor means, in any framework. The tuner reads it too."""

from __future__ import annotations

from typing import NamedTuple


class Precision(NamedTuple):
    """One value of `dtypes`. Its types are None where the model keeps its own."""

    name: str
    # The entry of `DeviceInfo.dtypes` that it needs.
    arithmetic: str | None
    # Tensor types, by the names that NumPy, PyTorch and Keras share.
    computes_in: str | None
    weights: str | None

    @property
    def is_half(self) -> bool:
        return self.computes_in in ("float16", "bfloat16")

    @property
    def is_mixed(self) -> bool:
        return self.computes_in != self.weights

    @property
    def scales_loss(self) -> bool:
        return self.is_mixed and self.computes_in == "float16"

    @property
    def keras_policy(self) -> str | None:
        return f"mixed_{self.computes_in}" if self.is_mixed else self.computes_in


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("fp64", "fp64", "float64", "float64"),
        Precision("fp32", "fp32", "float32", "float32"),
        Precision("tf32", "tf32", "float32", "float32"),
        Precision("fp16-true", "fp16", "float16", "float16"),
        Precision("bf16-true", "bf16", "bfloat16", "bfloat16"),
        Precision("fp16", "fp16", "float16", "float32"),
        Precision("bf16", "bf16", "bfloat16", "float32"),
        Precision("as-is", None, None, None),
    )
}
FP32 = PRECISIONS["fp32"]
