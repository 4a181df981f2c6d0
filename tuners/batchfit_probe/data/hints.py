"""Recognises the errors of a first step that come from how the data is stored."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from batchfit_probe.data.structures import held
from batchfit_probe.protocol.failures import classify

_BAD_LABEL = re.compile(r"Target (-?\d+) is out of bounds|label value of (-?\d+) which is outside")
_BAD_TYPE = re.compile(r"same dtype|Input type|expected scalar type|should be the same")
_INTEGERS = re.compile(r"\b(Byte|Char|Short|Int|Long|unsigned char|short|long|int)(Tensor)?\b")
_CHANNELS = (1, 3, 4)


@contextlib.contextmanager
def with_data_hints(batch: Any) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = classify(error)
        if failure.status != "error":
            raise
        if found := _BAD_LABEL.search(failure.message):
            failure.code, failure.traceback = "bad_dataset", None
            failure.message = (
                f"the data has the label {found[1] or found[2]}, for which the model has no "
                "output. Classes count from 0: subtract 1 from labels that start at 1, or give "
                "the model an output for each class"
            )
        elif hints := list(_hints(batch, failure.message)):
            failure.message = " ".join([failure.message.rstrip(". ") + ".", *hints])
        else:
            raise
        raise failure from None


def _hints(batch: Any, message: str) -> Iterator[str]:
    inputs = next((part for part in held(batch) if hasattr(part, "dtype")), None)
    if inputs is None:
        return
    shape, dtype = list(inputs.shape), str(inputs.dtype)
    is_mistyped = bool(_BAD_TYPE.search(message))
    if is_mistyped and "int" in dtype and _INTEGERS.search(message):
        yield "The inputs are integers; if they are pixels or a signal, convert them to float32."
    elif is_mistyped and "float64" in dtype:
        yield "The inputs are float64, as NumPy makes them; convert them to float32."
    is_last = len(shape) == 4 and shape[3] in _CHANNELS and shape[1] not in _CHANNELS
    if is_last and re.search("channel|C_in", message):
        yield (
            f"The images are {shape}, channels last; if the model takes them first, "
            "store them with transpose(0, 3, 1, 2)."
        )
    is_first = len(shape) == 4 and shape[1] in _CHANNELS and shape[3] not in _CHANNELS
    if is_first and "incompatible with the layer" in message:
        yield (
            f"The images are {shape}, channels first; if the model takes them last, "
            "store them with transpose(0, 2, 3, 1)."
        )
