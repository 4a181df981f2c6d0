"""Reads any source of real data as a tf.data set of single samples."""

from __future__ import annotations

import contextlib
import copy
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy
import tensorflow as tf

from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.data.scan import empty_dataset
from batchfit_probe.protocol.messages import LoaderSettings, refusal

# Steps after which the number of batches is not that before them.
_UNCOUNTED = ("filter", "while", "flatmap", "interleave", "concatenate", "shard", "ignoreerrors")


class Excerpt(NamedTuple):
    """The first samples of a live pipeline, how many it has in all, and in a batch."""

    samples: list[Any]
    size: int | None
    batch_size: int | None


class Pipeline:
    """A source's single samples, with their number and its own batch size where those are known."""

    # See `DataInfo.form`.
    form = "pipeline"
    drops_last = False
    # False where a batch has no row for each sample, as when they are joined end to end.
    has_rows = True
    # Its batches hold up to the batch size, by what each bucket has.
    has_buckets = False

    def __init__(self, source: Any) -> None:
        self.size: int | None
        self.batch_size: int | None = None
        self.source, self.is_excerpt = source, isinstance(source, Excerpt)
        if isinstance(source, Excerpt):
            self.samples, self.size = _generated(lambda: source.samples), source.size
            self.batch_size = source.batch_size
            self.form = "batched_pipeline" if source.batch_size else "pipeline"
        elif isinstance(source, tf.data.Dataset):
            self.samples, self.size = source, _count(source)
            if (batching := _batching_step(source)) is not None:
                self._take_apart(source, batching)
        elif isinstance(source, tuple | dict | numpy.ndarray):
            self.samples = tf.data.Dataset.from_tensor_slices(source)
            self.size, self.form = len(self.samples), "arrays"
        elif hasattr(source, "on_epoch_end") or hasattr(source, "batch_sampler"):
            # Keras's PyDataset and Sequence, and PyTorch's DataLoader, give batches.
            batches = _generated(lambda: _elements(source))
            self.samples, self.size, self.form = batches.unbatch(), None, "batches"
            self.batch_size = count_rows(next(iter(batches)))
            self.drops_last = bool(getattr(source, "drop_last", False))
            if hasattr(source, "__getitem__"):
                last = len(source) - 1
                self.size = last * self.batch_size + count_rows(_as_arrays(source[last]))
                if whole := _count_before_rounding(source, self.batch_size):
                    self.size, self.drops_last = whole, True
            elif hasattr(source.sampler, "__len__") and source.batch_size:
                self.size = len(source.sampler)
        elif hasattr(source, "__getitem__") and hasattr(source, "__len__"):
            self.samples, self.size = _generated(lambda: _elements(source)), len(source)
            self.form = "dataset"
        else:
            kind = type(source).__name__
            fix = "return a tf.data.Dataset, a PyDataset or a tuple of arrays"
            raise refusal("bad_dataset", f"`dataset.source` returned {kind}; {fix}")

    def _take_apart(self, source: Any, batching: Any) -> None:
        self.form, self.has_buckets = "batched_pipeline", "group" in _kind(batching)
        self.batch_size = int(getattr(batching, "_batch_size", 0)) or None
        self.drops_last = bool(getattr(batching, "_drop_remainder", False))
        self.size = _samples_in(source, batching, self.batch_size)
        if self.batch_size and source.element_spec != batching.element_spec:
            with as_data_errors():
                first = next(iter(source), None)
            if first is None:
                raise empty_dataset()
            rows = {count_rows(part) for part in tf.nest.flatten(first)}
            self.has_rows = rows == {min(self.batch_size, self.size or self.batch_size)}
        self.samples = source.unbatch() if self.has_rows else batching._inputs()[0]

    def resized(
        self, make_source: Callable[[], Any], size: int, settings: LoaderSettings | None = None
    ) -> Any:
        """One pass of the user's own batches at another size; None if they cannot be made."""
        if self.form == "batches":
            return _with_batch_size(self.source, size)
        if self.form != "batched_pipeline" or self.is_excerpt:
            return None
        source, changed = _watched(make_source, self.batch_size, size, settings)
        steps = [step for step in _steps(source) if any(step is made for made in changed)]
        return source if len(steps) == 1 and steps[0] is _batching_step(source) else None

    def stream(
        self, make_source: Callable[[], Any], size: int, settings: LoaderSettings | None
    ) -> Any:
        """Batches without end, and with `settings` parallel and prefetching."""
        if (batches := self.resized(make_source, size, settings)) is not None:
            batches = batches.repeat()
        else:
            batches = batched(
                Pipeline(_watched(make_source, 0, 0, settings)[0]).samples.repeat(), size
            )
        return batches.prefetch(settings.prefetch) if settings and settings.prefetch else batches


def _watched(
    make_source: Callable[[], Any], own: int | None, size: int, settings: LoaderSettings | None
) -> tuple[Any, list[Any]]:
    """The source with `size` in the place of its `own` batch size, and the steps that got it.

    A built pipeline cannot be changed, so it is built again while its methods are watched.
    """
    changed: list[Any] = []

    def batching(arguments: dict[str, Any]) -> bool:
        # Within a traced function, `batch` makes a window of a sequence.
        if is_own := bool(size and tf.executing_eagerly() and arguments["batch_size"] == own):
            # A short last batch would be traced anew.
            arguments.update(batch_size=size, drop_remainder=True)
        return is_own

    def bucketing(arguments: dict[str, Any]) -> bool:
        if size:
            arguments["bucket_batch_sizes"] = [size] * len(arguments["bucket_batch_sizes"])
        return bool(size)

    def counting(arguments: dict[str, Any]) -> bool:
        is_resized = any(_batching_step(arguments["self"]) is step for step in changed)
        if own and is_resized and (count := int(arguments["count"])) > 0:
            arguments["count"] = math.ceil(count * own / size)
        return False

    def mapping(arguments: dict[str, Any]) -> bool:
        calls = arguments.get("num_parallel_calls")
        if settings and settings.workers and calls != tf.data.AUTOTUNE:
            arguments["num_parallel_calls"] = max(calls or 0, settings.workers)
        return False

    def watch(name: str, change: Callable[[dict[str, Any]], bool]) -> Any:
        original = getattr(tf.data.Dataset, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            bound = inspect.signature(original).bind(*args, **kwargs)
            is_resized = change(bound.arguments)
            made = original(*bound.args, **bound.kwargs)
            changed.extend([made] if is_resized else [])
            return made

        return call

    changes = dict.fromkeys(("batch", "padded_batch", "ragged_batch"), batching)
    changes |= {"bucket_by_sequence_length": bucketing, "map": mapping}
    changes |= {"take": counting, "skip": counting}
    with mock.patch.multiple(tf.data.Dataset, **{n: watch(n, c) for n, c in changes.items()}):
        return make_source(), changed


def _with_batch_size(source: Any, size: int) -> Any:
    """A PyDataset usually cuts its batches by its `batch_size` attribute."""
    if not (
        hasattr(source, "__getitem__") and isinstance(getattr(source, "batch_size", None), int)
    ):
        return None
    (resized := copy.copy(source)).batch_size = size
    if not len(resized) or count_rows(_as_arrays(resized[0])) != size:
        return None
    return _generated(lambda: (b for b in _elements(resized) if count_rows(_as_arrays(b)) == size))


def _count_before_rounding(source: Any, batch_size: int) -> int | None:
    """The samples of a PyDataset whose length is rounded down; None for any other."""

    def length(name: str, size: int) -> int:
        setattr(resized := copy.copy(source), name, size)
        return len(resized)

    for name, value in getattr(source, "__dict__", {}).items():
        if isinstance(value, int) and value == batch_size:
            # The attribute may be another, which cannot take these values.
            with contextlib.suppress(Exception):
                count = length(name, 1)
                if count // batch_size == len(source) and not length(name, count + 1):
                    return count
    return None


def count_rows(batch: Any) -> int:
    part = tf.nest.flatten(batch)[0]
    return int(part.shape[0]) if len(part.shape) else 0


def _count(dataset: Any) -> int | None:
    return count if (count := int(dataset.cardinality())) >= 0 else None


def _samples_in(step: Any, batching: Any, per_batch: int | None) -> int | None:
    """How many samples one pass yields; None where only reading it all would tell."""
    inputs, kind = step._inputs(), _kind(step)
    if step is batching:
        return _count(inputs[0])
    inner = _samples_in(inputs[0], batching, per_batch)
    if "repeat" in kind:
        return inner and inner * max(1, int(step._count))
    if per_batch and (batches := _count(step)) is not None and batches != _count(inputs[0]):
        if "skip" in kind and inner and not getattr(batching, "_drop_remainder", False):
            return max(0, inner - int(step._count) * per_batch)
        return batches * per_batch if kind.strip("_") in ("takedataset", "skipdataset") else None
    return None if any(word in kind for word in _UNCOUNTED) else inner


def batched(samples: Any, size: int) -> Any:
    specs = tf.nest.flatten(samples.element_spec)
    is_padded = any(isinstance(s, tf.TensorSpec) and not s.shape.is_fully_defined() for s in specs)
    if is_padded and all(spec.shape.rank is not None for spec in specs):
        return samples.padded_batch(size, drop_remainder=True)
    return samples.batch(size, drop_remainder=True)


def _kind(step: Any) -> str:
    return type(step).__name__.lower()


def _steps(dataset: Any) -> Iterator[Any]:
    """From the last to the first."""
    while isinstance(dataset, tf.data.Dataset):
        yield dataset
        dataset = next(iter(dataset._inputs()), None)


def _batching_step(dataset: Any) -> Any:
    """The last step of the pipeline that made batches, unless a later one undid it."""
    for step in _steps(dataset):
        if "unbatch" in _kind(step):
            return None
        if "batch" in _kind(step) or "groupbywindow" in _kind(step):
            return step
    return None


def _elements(source: Any) -> Iterable[Any]:
    return (source[n] for n in range(len(source))) if hasattr(source, "__getitem__") else source


def _as_arrays(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, tuple | list) and not (
        isinstance(value, list) and numpy.isscalar(value[0])
    ):
        return tuple(map(_as_arrays, value))
    return numpy.asarray(value)


def _generated(read: Callable[[], Iterable[Any]]) -> Any:
    def elements() -> Iterator[Any]:
        return map(_as_arrays, read())

    def spec(array: Any) -> Any:
        dtype = tf.string if array.dtype.kind in "OSU" else array.dtype
        return tf.TensorSpec([None] * array.ndim, dtype)

    with as_data_errors():
        first = list(itertools.islice(elements(), 1))
    if not first:
        raise empty_dataset()
    signature = tf.nest.map_structure(spec, first[0])
    return tf.data.Dataset.from_generator(elements, output_signature=signature)
