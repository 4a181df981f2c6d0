"""Picks the inputs and targets out of an `npz:` file."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from batchfit_probe.protocol.messages import refusal

TARGET_NAMES = ("y", "y_train", "target", "targets", "label", "labels")
_TARGET_WORDS = {"y", "ys", "target", "targets", "label", "labels"}
_INPUT_WORDS = {"x", "xs", "input", "inputs", "image", "images", "features", "data"}
_HELD_OUT_WORDS = {"test", "testing", "val", "valid", "validation", "dev", "eval"}


class Arrays(NamedTuple):
    """The inputs and the targets (or None), in dtypes that models take, and warnings by code."""

    inputs: list[Any]
    targets: Any
    notes: dict[str, str]


def read(path: Path, args: dict[str, Any]) -> Arrays:
    import numpy  # every framework brings it

    try:
        with numpy.load(path, allow_pickle=False) as archive:
            inputs, target = _choose(names := list(archive), args, path)
            used = [*inputs, *filter(None, [target])]
            arrays = [archive[name] for name in used]
    except (OSError, TypeError, ValueError, EOFError, zipfile.BadZipFile) as error:
        message = f"{path.name} is not an .npz file of plain arrays ({error}); use numpy.savez"
        raise refusal("bad_dataset", message) from None
    if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise refusal("bad_dataset", f"{path.name}: each array needs a row per sample: {shapes}")
    targets = arrays.pop() if target else None
    if targets is not None and targets.dtype.kind in "SU":
        targets = numpy.unique(targets, return_inverse=True)[1].reshape(targets.shape)
    for name, array in zip(inputs, arrays, strict=True):
        if array.dtype.kind not in "biufc":
            raise refusal("bad_dataset", f"{path.name}: {name} holds {array.dtype}; save numbers")
    notes = {}
    unused = [name for name in names if name not in used and not _words(name) & _HELD_OUT_WORDS]
    if unused and not (args.get("inputs") and "targets" in args):
        notes["data_left_out"] = (
            f"Of {path.name}, {', '.join(inputs)} was the input and {target or 'nothing'} the "
            f"target; {', '.join(unused)} went unused. Choose with `dataset.args`: "
            "{inputs: NAME, targets: NAME}."
        )
    return Arrays(
        [_cast(array, _is_measured(array)) for array in arrays],
        None if targets is None else _cast(targets, False),
        notes,
    )


def _is_measured(array: Any) -> bool:
    """Bytes are pixels, and short integers with a sign are a signal; others are ids."""
    is_short = array.dtype.kind == "i" and array.dtype.itemsize <= 2
    return bool(array.dtype == "uint8" or (is_short and array.min(initial=0) < -1))


def _cast(array: Any, is_measured: bool) -> Any:
    dtype = {"f": "float32", "c": "complex64"}.get(array.dtype.kind, "int64")
    return array.astype("float32" if is_measured else dtype, copy=False)


def _words(name: str) -> set[str]:
    """Of `train_labels`, `trainY` and `Xtrain` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return set(re.findall("[a-z]+", re.sub("(train(?:ing)?|test(?:ing)?)", r" \1 ", spaced)))


def _choose(names: list[str], args: dict[str, Any], path: Path) -> tuple[list[str], str | None]:
    inputs = args.get("inputs")
    inputs = [inputs] if isinstance(inputs, str) else inputs
    # Targets come from the same split as the inputs, which is the training split if there is one.
    split = _words(inputs[0]) & _HELD_OUT_WORDS if inputs else set()
    own = [name for name in names if _words(name) & _HELD_OUT_WORDS == split] or names

    def called(words: set[str]) -> list[str]:
        rest = {name: _words(name) - _HELD_OUT_WORDS - {"train", "training"} for name in own}
        return [n for n in own if rest[n] and rest[n] <= words and n not in (inputs or ())]

    target = args["targets"] if "targets" in args else next(iter(called(_TARGET_WORDS)), None)
    others = [name for name in own if name != target]
    if not inputs:
        found = others if len(others) == 1 else [n for n in called(_INPUT_WORDS) if n != target]
        inputs = found if len(found) == 1 else called({"x", "inputs"})[:1]
    if not inputs or not {*inputs, target or inputs[0]} <= set(names):
        raise refusal(
            "bad_dataset",
            f"{path.name} holds {', '.join(names) or 'no arrays'}; "
            "say which to use with dataset.args: {inputs: NAME, targets: NAME}",
        )
    return inputs, target
