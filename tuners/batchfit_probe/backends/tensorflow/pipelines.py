"""Reads any source of real data as a tf.data set of single samples."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy
import tensorflow as tf

from batchfit_probe.data.scan import empty_dataset
from batchfit_probe.protocol.messages import LoaderSettings, refusal


class Excerpt(NamedTuple):
    """The first samples of a live pipeline, how many it has in all, and in a batch."""

    samples: list[Any]
    size: int | None
    batch_size: int | None


class Pipeline:
    """A source's single samples, with their number and its own batch size where those are known."""

    def __init__(self, source: Any) -> None:
        self.size: int | None
        self.batch_size: int | None = None
        self.is_excerpt = isinstance(source, Excerpt)
        if isinstance(source, Excerpt):
            self.samples, self.size = _generated(lambda: source.samples), source.size
            self.batch_size = source.batch_size
        elif isinstance(source, tf.data.Dataset):
            batching = _batching_step(source)
            self.samples = source if batching is None else source.unbatch()
            count = int((source if batching is None else batching._inputs()[0]).cardinality())
            self.size = count if count >= 0 else None
            self.batch_size = int(getattr(batching, "_batch_size", 0)) or None
        elif isinstance(source, tuple | dict | numpy.ndarray):
            self.samples = tf.data.Dataset.from_tensor_slices(source)
            self.size = len(self.samples)
        elif hasattr(source, "on_epoch_end") or hasattr(source, "batch_sampler"):
            # Keras's PyDataset and Sequence, and PyTorch's DataLoader, give batches.
            batches = _generated(lambda: _elements(source))
            self.samples, self.size = batches.unbatch(), None
            self.batch_size = len(tf.nest.flatten(next(iter(batches)))[0])
        elif hasattr(source, "__getitem__") and hasattr(source, "__len__"):
            self.samples, self.size = _generated(lambda: _elements(source)), len(source)
        else:
            kind = type(source).__name__
            fix = "return a tf.data.Dataset, a PyDataset or a tuple of arrays"
            raise refusal("bad_dataset", f"dataset.source returned {kind}; {fix}")

    def batches(self, size: int) -> Any:
        """Full batches without end."""
        return batched(self.samples.repeat(), size)


def remade(make_source: Callable[[], Any], size: int, settings: LoaderSettings | None) -> Any:
    """The user's pipeline with another batch size, and with `settings` parallel and prefetching.

    A built pipeline cannot be changed, so it is built again while its methods are watched.
    """
    dataset, resized = tf.data.Dataset, []
    originals = {name: getattr(dataset, name) for name in ("batch", "padded_batch", "map")}

    def batching(name: str) -> Callable[..., Any]:
        def call(self: Any, batch_size: int, *args: Any, **kwargs: Any) -> Any:
            resized.append(made := originals[name](self, size, *args, **kwargs))
            return made

        return call

    def mapping(
        self: Any, map_func: Any, num_parallel_calls: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        calls = num_parallel_calls
        if settings and settings.workers and calls != tf.data.AUTOTUNE:
            calls = max(calls or 0, settings.workers)
        return originals["map"](self, map_func, calls, *args, **kwargs)

    changed: dict[str, Any] = {
        "batch": batching("batch"),
        "padded_batch": batching("padded_batch"),
        "map": mapping,
    }
    with mock.patch.multiple(dataset, **changed):
        source = make_source()
    if len(resized) == 1 and isinstance(source, dataset) and _batching_step(source) is resized[0]:
        # A short last batch would be traced anew.
        stream = source.filter(
            lambda *batch: tf.shape(tf.nest.flatten(batch)[0])[0] == size
        ).repeat()
    else:
        stream = Pipeline(make_source() if resized else source).batches(size)
    return stream.prefetch(settings.prefetch) if settings and settings.prefetch else stream


def batched(samples: Any, size: int) -> Any:
    specs = tf.nest.flatten(samples.element_spec)
    is_padded = any(isinstance(s, tf.TensorSpec) and not s.shape.is_fully_defined() for s in specs)
    if is_padded and all(spec.shape.rank is not None for spec in specs):
        return samples.padded_batch(size, drop_remainder=True)
    return samples.batch(size, drop_remainder=True)


def _batching_step(dataset: Any) -> Any:
    """The last step of the pipeline that made batches, unless a later one undid it."""
    while True:
        name = type(dataset).__name__.lower()
        if "unbatch" in name:
            return None
        if "batch" in name or "groupbywindow" in name:
            return dataset
        if not (inputs := dataset._inputs()):
            return None
        dataset = inputs[0]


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

    first = list(itertools.islice(elements(), 1))
    if not first:
        raise empty_dataset()
    signature = tf.nest.map_structure(spec, first[0])
    return tf.data.Dataset.from_generator(elements, output_signature=signature)
