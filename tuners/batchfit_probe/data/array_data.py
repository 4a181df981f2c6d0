"""The descriptor's `dataset` as batches of NumPy arrays: `(*inputs, targets)` or `(inputs,)`."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from batchfit_probe.data import npz
from batchfit_probe.data.base import Data, GeneratedData, as_data_errors, refuse_workers
from batchfit_probe.data.scan import MAX_SAMPLES, scan, scan_seconds
from batchfit_probe.data.structures import flatten
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.protocol.job import InputSection
from batchfit_probe.protocol.messages import DataInfo, refusal

_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
# A stream cannot be drawn from at random, so its start is kept in memory.
_STREAM_BYTES = 256 * 2**20


def split(batch: Any) -> tuple[tuple[Any, ...], dict[str, Any], Any]:
    """The inputs by position, the inputs by name, and the targets."""
    if isinstance(batch, dict):
        target = next((name for name in batch if name.lower() in npz.TARGET_NAMES), None)
        batch = {name: part for name, part in batch.items() if name != target}, batch.get(target)
    parts = batch if isinstance(batch, list | tuple) else [batch]
    *inputs, targets = parts if len(parts) > 1 else (*parts, None)
    if len(inputs) == 1 and isinstance(inputs[0], dict) and len(inputs[0]) > 1:
        return (), inputs[0], targets
    return tuple(flatten(inputs)), {}, targets


def synthetic_data(source: ModelSource, model: Any, own_inputs: Any = None) -> Data:
    dataset = source.job["dataset"]
    if not (inputs := dataset["inputs"] or own_inputs):
        raise unknown_input()
    made, classes = Synthetic(inputs, source.job["seed"]), dataset["classes"]
    return GeneratedData(
        lambda size: (made.inputs(size), classes and made.random.integers(classes, size=size))
    )


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    project, args = model.project, model.job["dataset"]["args"]
    refuse_workers(name, args)
    scheme, _, target = name.partition(":")
    if scheme == "npz":
        columns, targets = npz.read(project.loaded(target), args)
        return Samples(_Rows([*columns, targets]), 0, known)
    if scheme == "imagefolder":
        side = args.get("image_size", model.image_size or 224)
        return Samples(_Pictures(project.loaded(target), side), 0, known)
    source, seconds = project.function(name)(**args), scan_seconds(model.job)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not _is_pipeline(source):
        return Samples(source, seconds, known)
    # A stream may come in another order each time, so an earlier probe's ranking is of no use.
    head, size = _head(source)
    data = Samples(head, seconds, None)
    # A pipeline that makes no batches answers 1, and one whose batches vary, -1.
    per_batch = source.get_batch_size() if _is_pipeline(source) else 1
    data.info = replace(data.info, size=size, batch_size=per_batch if per_batch > 1 else None)
    return data


class Synthetic:
    """Random inputs of the shapes that `dataset.inputs` gives."""

    def __init__(self, inputs: Sequence[InputSection], seed: int) -> None:
        self._inputs = inputs
        self.random = numpy.random.default_rng(seed)

    def inputs(self, size: int) -> Any:
        """An array, a tuple of them, or a dict when all have names."""
        arrays = [self._array(spec, size) for spec in self._inputs]
        if all(spec.get("name") for spec in self._inputs):
            return {spec["name"]: array for spec, array in zip(self._inputs, arrays, strict=True)}
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    def _array(self, spec: InputSection, size: int) -> Any:
        shape, dtype = (size, *spec["shape"]), spec.get("dtype", "float32")
        if "float" in dtype:
            values = self.random.random(shape, numpy.float32)
            return values if dtype == "bfloat16" else values.astype(dtype, copy=False)
        if (high := spec.get("high")) is None:
            # Ones are valid both as ids and as a mask.
            return numpy.ones(shape, dtype)
        return self.random.integers(high, size=shape).astype(dtype)


class Samples(Data):
    """Drawn at random, and padded with zeros where their shapes differ."""

    def __init__(self, samples: Any, seconds: float, known: DataInfo | None) -> None:
        self._samples, self._random = samples, random.Random(0)
        count = len(samples)
        if known is None:
            picks = self._random.sample(range(count), min(count, MAX_SAMPLES))
            found = scan(((index, samples[index]) for index in picks), seconds)
            known = DataInfo(count, found.scanned if seconds else None, found.varies, found.largest)
        self.info, self.varies = known, known.varies

    def typical(self, size: int) -> Any:
        return self._batch(self._random.choices(range(len(self._samples)), k=size))

    def worst(self, size: int) -> Any:
        largest = list(itertools.islice(itertools.cycle(self.info.largest), size))
        return self._batch(largest) if largest else self.typical(size)

    def _batch(self, picks: Sequence[int]) -> Any:
        with as_data_errors(len(picks)):
            rows = [_parts(self._samples[index]) for index in picks]
            if isinstance(rows[0], dict):
                return {name: _stacked([row[name] for row in rows]) for name in rows[0]}
            return tuple(_stacked(column) for column in zip(*rows, strict=True))


def _parts(sample: Any) -> Any:
    if isinstance(sample, dict):
        return {name: numpy.asarray(part) for name, part in sample.items()}
    parts = sample if isinstance(sample, list | tuple) else [sample]
    return [None if part is None else numpy.asarray(part) for part in parts]


def _stacked(arrays: Sequence[Any]) -> Any:
    if arrays[0] is None:
        return None
    largest = map(max, zip(*(array.shape for array in arrays), strict=True))
    batch: Any = numpy.zeros((len(arrays), *largest), arrays[0].dtype)
    for index, array in enumerate(arrays):
        batch[(index, *map(slice, array.shape))] = array
    return batch


def _is_pipeline(source: Any) -> bool:
    """Whether it is a `mindspore.dataset`."""
    return hasattr(source, "create_tuple_iterator")


def _head(source: Any) -> tuple[list[Any], int | None]:
    """A stream's first samples, and how many it has in all, if that is known."""
    size = None
    if _is_pipeline(source):
        per_batch = source.get_batch_size()
        size = max(0, source.get_dataset_size() * per_batch) or None
        rows = source.create_tuple_iterator(num_epochs=1, output_numpy=True)
        source = rows if per_batch == 1 else (r for batch in rows for r in zip(*batch, strict=True))
    elif not hasattr(source, "__iter__"):
        message = f"dataset.source returned {type(source).__name__}; return a dataset of samples"
        raise refusal("bad_dataset", message)
    kept, room = [], _STREAM_BYTES
    for sample in source:
        kept.append(parts := _parts(sample))
        room -= sum(part.nbytes for part in flatten(parts))
        if room < 0 or len(kept) == MAX_SAMPLES:
            return kept, size
    return kept, len(kept)


class _Rows:
    """Arrays of equal length, as a dataset of their rows."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> list[Any]:
        return [None if column is None else column[index] for column in self._columns]


class _Pictures:
    """An `imagefolder:`, as a dataset of channels-first pixels and labels."""

    def __init__(self, folder: Path, side: int) -> None:
        self._files = sorted(f for f in folder.glob("*/**/*") if f.suffix.lower() in _PICTURES)
        self._classes = [file.relative_to(folder).parts[0] for file in self._files]
        self._names, self._side = sorted(set(self._classes)), side

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from PIL import Image, ImageOps

        with Image.open(self._files[index]) as picture:
            pixels = numpy.asarray(ImageOps.fit(picture.convert("RGB"), (self._side, self._side)))
        label = self._names.index(self._classes[index])
        return pixels.transpose(2, 0, 1) / numpy.float32(255), label
