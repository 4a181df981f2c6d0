"""The descriptor's `dataset` as batches of NumPy arrays: `(*inputs, targets)` or `(inputs,)`."""

from __future__ import annotations

import itertools
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from batchfit_probe import npz
from batchfit_probe.arrays import Synthetic
from batchfit_probe.data import Data, FunctionData, MadeUpData, blaming_the_data
from batchfit_probe.interfaces import Job
from batchfit_probe.messages import DataInfo, refusal
from batchfit_probe.models import unknown_input
from batchfit_probe.project import Project
from batchfit_probe.scan import MAX_SAMPLES, scan, scan_seconds

_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")
# A stream cannot be drawn from at random, so its start is kept in memory.
_STREAM_BYTES = 256 * 2**20


def flatten(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in flatten(item)]
    return [] if value is None else [value]


def shapes(batch: Any) -> list[list[int]]:
    return [list(part.shape) for part in flatten(batch) if hasattr(part, "shape")]


def count_samples(batch: Any, asked: int) -> int:
    return min(asked, next((shape[0] for shape in shapes(batch) if shape), asked))


def open_data(job: Job, project: Project, known: DataInfo | None, own_inputs: Any = None) -> Data:
    dataset = job["dataset"]
    args, (scheme, _, target) = dataset["args"], (dataset["source"] or "").partition(":")
    if dataset["batch"]:
        return FunctionData(project.function(dataset["batch"]), args, shapes, count_samples)
    if not scheme:
        if not (inputs := dataset["inputs"] or own_inputs):
            raise unknown_input()
        made, classes = Synthetic(inputs, job["seed"]), dataset["classes"]
        return MadeUpData(
            lambda size: (made.inputs(size), classes and made.random.integers(classes, size=size))
        )
    if scheme == "npz":
        columns, targets = npz.read(project.loaded(target), args)
        return Samples(_Rows([*columns, *flatten(targets)]), 0, known)
    if scheme == "imagefolder":
        return Samples(_Pictures(project.loaded(target), args.get("image_size", 224)), 0, known)
    source = project.function(dataset["source"])(**args)
    return Samples(_indexable(source), scan_seconds(job["limits"]["time"]), known)


class Samples(Data):
    """Drawn at random, and padded with zeros where their shapes differ."""

    def __init__(self, samples: Any, seconds: float, known: DataInfo | None) -> None:
        self._samples, self._random = samples, random.Random(0)
        if not (count := len(samples)):
            raise refusal("bad_dataset", "the dataset is empty; check its path and dataset.args")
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
        with blaming_the_data(len(picks)):
            rows = [_parts(self._samples[index]) for index in picks]
            return tuple(_stacked(column) for column in zip(*rows, strict=True))


def _parts(sample: Any) -> list[Any]:
    parts = sample.values() if isinstance(sample, dict) else sample
    return list(map(numpy.asarray, parts if isinstance(sample, dict | list | tuple) else [sample]))


def _stacked(arrays: Sequence[Any]) -> Any:
    largest = map(max, zip(*(array.shape for array in arrays), strict=True))
    batch = numpy.zeros((len(arrays), *largest), arrays[0].dtype)
    for index, array in enumerate(arrays):
        batch[(index, *map(slice, array.shape))] = array
    return batch


def _indexable(source: Any) -> Any:
    if hasattr(source, "create_tuple_iterator"):  # a MindSpore pipeline
        is_batched = source.get_batch_size() != 1
        source = source.create_tuple_iterator(num_epochs=1, output_numpy=True)
        source = (
            (row for batch in source for row in zip(*batch, strict=True)) if is_batched else source
        )
    elif hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return source
    elif not hasattr(source, "__iter__"):
        message = f"dataset.source returned {type(source).__name__}; return a dataset of samples"
        raise refusal("bad_dataset", message)
    kept, room = [], _STREAM_BYTES
    for sample in itertools.islice(source, MAX_SAMPLES):
        kept.append(parts := _parts(sample))
        if (room := room - sum(part.nbytes for part in parts)) < 0:
            break
    return kept


class _Rows:
    def __init__(self, columns: Sequence[Any]) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(self._columns[0])

    def __getitem__(self, index: int) -> list[Any]:
        return [column[index] for column in self._columns]


class _Pictures:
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
        return pixels.transpose(2, 0, 1) / numpy.float32(255), self._names.index(
            self._classes[index]
        )
