"""The descriptor's `dataset` as batches of NumPy arrays: `(*inputs, targets)` or `(inputs,)`."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy

from batchfit_probe.data import growth, npz, pictures
from batchfit_probe.data.base import Data, GeneratedData, batch_shape, refuse_workers
from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.data.scan import MAX_SAMPLES, scan, scan_seconds
from batchfit_probe.data.structures import flatten
from batchfit_probe.data.windows import window
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.protocol.job import InputSection
from batchfit_probe.protocol.messages import DataInfo, refusal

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
    shape = dataset.get("target_shape")

    def targets(size: int) -> Any:
        if classes:
            return made.random.integers(classes, size=(size, *(shape or ())))
        return None if shape is None else made.random.random((size, *shape), numpy.float32)

    return GeneratedData(lambda size: (made.inputs(size), targets(size)))


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    project, args = model.project, model.job["dataset"]["args"]
    refuse_workers(name, args)
    scheme, _, target = name.partition(":")
    if scheme == "npz":
        columns, targets, notes = npz.read(project.loaded(target), args)
        return Samples(_Rows([*columns, targets]), 0, known, notes)
    if scheme == "imagefolder":
        side = args.get("image_size", model.image_size or 224)
        found = pictures.listing(project.loaded(target))
        return Samples(pictures.Pictures(found, partial(_pixels, side)), 0, known, found.notes)
    source, seconds = project._data_factory(name, args)(), scan_seconds(model.job)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not _is_pipeline(source):
        with as_data_errors():
            notes = growth.batched_notes([source[n] for n in range(min(2, len(source)))])
        return Samples(source, seconds, known, notes)
    return _read_stream(source, seconds)


def _read_stream(source: Any, seconds: float) -> Data:
    batching = _batching_step(source)
    with as_data_errors():
        head, is_whole = _head(source, batching)
    if batching is None and not _is_pipeline(source):
        growth.require_single_samples(head[:2], "return a list of them")
    # A stream may come in another order each time, so an earlier probe's ranking is of no use.
    data = Samples(head, seconds, None, {} if batching else growth.batched_notes(head[:2]))
    data.keeps_order = True
    size, per_batch = len(head) if is_whole else None, 0
    if _is_pipeline(source):
        # One whose batches vary answers -1.
        per_batch = max(0, source.get_batch_size()) if batching else 0
        if per_batch and batching.get_dataset_size() == source.get_dataset_size():
            size = batching.children[0].get_dataset_size()
        size = size or max(0, source.get_dataset_size()) * (per_batch if batching else 1) or None
    notes = data.info.notes | (padded_notes() if batching and data.varies else {})
    drops_last = bool(getattr(batching, "drop_remainder", False))
    data.info = replace(
        data.info, size=size, batch_size=per_batch or None, drops_last=drops_last, notes=notes
    )
    return data


def padded_notes() -> dict[str, str]:
    """The warning, by its code, for padded batches that were taken apart and joined anew."""
    return {
        "batches_replaced": "Your batches could not be made at another size, so they were split "
        "and joined, with the padding that they had. Smaller batches may be faster than measured; "
        "give the samples unbatched, or use `dataset.batch`."
    }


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
        shape, dtype = batch_shape(spec, size), spec.get("dtype", "float32")
        if "float" in dtype:
            values = self.random.random(shape, numpy.float32)
            return values if dtype == "bfloat16" else values.astype(dtype, copy=False)
        if (high := spec.get("high")) is None:
            # Ones are valid both as ids and as a mask.
            return numpy.ones(shape, dtype)
        return self.random.integers(high, size=shape).astype(dtype)


class Samples(Data):
    """Drawn at random, and padded with zeros where their shapes differ."""

    # Whether a batch is of neighbours, as it is in a stream that may be sorted.
    keeps_order = False

    def __init__(
        self, samples: Any, seconds: float, known: DataInfo | None, notes: dict[str, str]
    ) -> None:
        self._samples, count = samples, len(samples)
        if known is None:
            picks = random.Random(0).sample(range(count), min(count, MAX_SAMPLES))
            with as_data_errors():
                found = scan(((index, samples[index]) for index in picks), seconds)
            scanned = found.scanned if seconds else None
            known = DataInfo(count, scanned, found.varies, found.largest, notes=notes)
        self.info, self.varies = known, known.varies
        # Each probe must time other batches, or a repeated visit would hide their spread.
        self._random = random.Random(None if self.varies else 0)

    def typical(self, size: int) -> Any:
        indices = range(len(self._samples))
        if self.keeps_order:
            return self._batch(window(indices, size, self._random))
        return self._batch(self._random.choices(indices, k=size))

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


def _batching_step(source: Any) -> Any:
    """The last step of a `mindspore.dataset` that makes batches, if it has one."""
    while _is_pipeline(source):
        if "Batch" in type(source).__name__:
            return source
        source = next(iter(source.children), None)
    return None


def _head(source: Any, batching: Any) -> tuple[list[Any], bool]:
    """A stream's first samples, and whether they are all."""
    if _is_pipeline(source):
        rows = source.create_tuple_iterator(num_epochs=1, output_numpy=True)
        source = _unbatched(rows, source.get_batch_size()) if batching else rows
    elif not hasattr(source, "__iter__"):
        message = f"`dataset.source` returned {type(source).__name__}; return a dataset of samples"
        raise refusal("bad_dataset", message)
    kept, room = [], _STREAM_BYTES
    for sample in source:
        kept.append(parts := _parts(sample))
        room -= sum(part.nbytes for part in flatten(parts))
        if room < 0 or len(kept) == MAX_SAMPLES:
            return kept, False
    return kept, True


def _unbatched(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Only an epoch's last batch may be short; otherwise a row is not a sample."""
    was_short = False
    for batch in batches:
        rows = {len(part) if part.ndim else 0 for part in batch}
        is_short = size > 0 and rows != {size}
        if len(rows) > 1 or (size > 0 and max(rows) > size) or (was_short and is_short):
            raise refusal(
                "bad_dataset",
                f"a batch of the pipeline has shapes {[part.shape for part in batch]}, not a row "
                "for each sample, so it cannot be resized; use `dataset.batch`",
            )
        was_short = is_short
        yield from zip(*batch, strict=True)


class _Rows:
    """Arrays of equal length, as a dataset of their rows."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> list[Any]:
        return [None if column is None else column[index] for column in self._columns]


def _pixels(side: int, picture: Any) -> Any:
    """Channels first, from 0 to 1."""
    from PIL import ImageOps

    pixels = numpy.asarray(ImageOps.fit(picture, (side, side)))
    return pixels.transpose(2, 0, 1) / numpy.float32(255)
