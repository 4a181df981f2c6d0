"""Splits a source's samples into a few that judge the training, and the rest."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy
import tensorflow as tf

from batchfit_probe.backends.tensorflow.pipelines import Pipeline, batched
from batchfit_probe.protocol import notes
from batchfit_probe.protocol.messages import Failure, Note, refusal

_SHUFFLED = 1024


class Split:
    """Arrays are split at random, and a pipeline after its first `count` samples."""

    def __init__(self, make_source: Callable[[], Any], count: int) -> None:
        with tf.device("CPU:0"):
            self._pipeline = pipeline = Pipeline(_in_one_order(make_source))
        if not pipeline.has_rows:
            cause = "no samples can be held out from batches that have no row for each"
            raise refusal("bad_dataset", f"{cause}; race the script that trains on them instead")
        self._count, self._arrays = count, None
        if pipeline.form == "arrays":
            self._arrays = tf.nest.map_structure(numpy.asarray, pipeline.source)
            self._rows = numpy.random.default_rng(0).permutation(pipeline.size or 0)
        if pipeline.is_excerpt and (copied := len(pipeline.source.samples)) != pipeline.size:
            cause = f"Only the first {copied:,} samples of a live pipeline can be copied and raced"
            notes.add(Note("learning_excerpt", f"{cause}. Name it as a python: source."))

    def held_out(self, size: int) -> list[Any]:
        if self._arrays is not None:
            return list(self._batches(self._rows[: self._count], size))
        with tf.device("CPU:0"):
            return list(batched(self._pipeline.samples.take(self._count), size))

    def others(self, size: int, seed: int) -> Iterator[Any]:
        chance = numpy.random.default_rng(seed)
        while True:
            if self._arrays is not None:
                epoch = self._batches(chance.permutation(self._rows[self._count :]), size)
            else:
                with tf.device("CPU:0"):
                    rest = self._pipeline.samples.skip(self._count)
                    rest = rest.shuffle(_SHUFFLED, int(chance.integers(2**31)))
                    epoch = iter(batched(rest, size).prefetch(1))
            if (first := next(epoch, None)) is None:
                message = f"fewer than {size} samples are left beside the held-out ones"
                raise Failure("size_limit", message)
            yield first
            yield from epoch

    def _batches(self, rows: Any, size: int) -> Iterator[Any]:
        for part in rows[: len(rows) // size * size].reshape(-1, size):
            yield tf.nest.map_structure(lambda array, part=part: array[part], self._arrays)


def _in_one_order(make_source: Callable[[], Any]) -> Any:
    """A pipeline that shuffles anew for each pass would train on the held-out samples."""
    original = tf.data.Dataset.shuffle

    def shuffle(*args: Any, **keys: Any) -> Any:
        bound = inspect.signature(original).bind(*args, **keys)
        bound.arguments.update(seed=1, reshuffle_each_iteration=False)
        return original(*bound.args, **bound.kwargs)

    with mock.patch.object(tf.data.Dataset, "shuffle", shuffle):
        return make_source()
