"""Picks the inputs and targets out of an `npz:` file."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Any

from batchfit_probe.protocol.messages import refusal

TARGET_NAMES = ("y", "y_train", "target", "targets", "label", "labels")


def read(path: Path, args: dict[str, Any]) -> tuple[list[Any], Any]:
    """The input arrays and the target array (or None), in dtypes that models take."""
    import numpy  # every framework brings it

    try:
        with numpy.load(path, allow_pickle=False) as archive:
            inputs, target = _choose(list(archive), args, path)
            arrays = [archive[name] for name in (*inputs, *filter(None, [target]))]
    except (OSError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        message = f"{path.name} is not an .npz file of plain arrays ({error}); use numpy.savez"
        raise refusal("bad_dataset", message) from None
    if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise refusal("bad_dataset", f"{path.name}: each array needs a row per sample: {shapes}")
    # Bytes among the inputs are pixels; other integers are ids or classes.
    is_pixels = [n < len(inputs) and a.dtype == "uint8" for n, a in enumerate(arrays)]
    arrays = [
        array.astype("float32" if pixels or array.dtype.kind == "f" else "int64", copy=False)
        for array, pixels in zip(arrays, is_pixels, strict=True)
    ]
    return arrays[: len(inputs)], arrays[-1] if target else None


def _choose(names: list[str], args: dict[str, Any], path: Path) -> tuple[list[str], str | None]:
    target = args.get("targets") or next((n for n in names if n.lower() in TARGET_NAMES), None)
    others = [name for name in names if name != target]
    inputs = args.get("inputs") or (others if len(others) == 1 else None)
    inputs = inputs or [name for name in others if name.lower() in ("x", "x_train", "inputs")][:1]
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if not inputs or not {*inputs, target or inputs[0]} <= set(names):
        raise refusal(
            "bad_dataset",
            f"{path.name} holds {', '.join(names) or 'no arrays'}; "
            "say which to use with dataset.args: {inputs: NAME, targets: NAME}",
        )
    return inputs, target
