"""Copies Keras models and tf.data sets from the caller's process to the probe."""

from __future__ import annotations

import itertools
import pickle
import time
from pathlib import Path
from typing import Any

import cloudpickle
import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.pipelines import Excerpt, Pipeline
from batchfit_probe.data.scan import MAX_SAMPLES

_EXCERPT_BYTES, _EXCERPT_SECONDS = 256 * 2**20, 10


def pack(value: Any, stem: Path, model: Any = None) -> tuple[Any, ...]:
    """Writes `value` beside `stem`; returns a function and the arguments that read it again."""
    if hasattr(value, "apply_gradients"):
        inner = getattr(value, "inner_optimizer", value)
        kind, config = type(inner), inner.get_config()
        return pickle.loads, cloudpickle.dumps(lambda model: kind.from_config(dict(config)))
    if isinstance(value, tf.data.Dataset):
        return pickle.loads, cloudpickle.dumps(_excerpt(Pipeline(value)))
    if not isinstance(value, tf.keras.Model):
        return pickle.loads, cloudpickle.dumps(value)
    file = str(stem.with_suffix(".keras"))
    value.save(file)
    return _load_model, file, compat.custom_objects(value)


def _load_model(file: str, custom_objects: dict[str, Any]) -> Any:
    # Safe mode guards against a stranger's file; this is the caller's own model.
    return tf.keras.models.load_model(file, custom_objects, safe_mode=False)


def _excerpt(pipeline: Pipeline) -> Excerpt:
    """A pipeline holds running state and Python functions, so only its samples can be copied."""
    samples, room, deadline = [], _EXCERPT_BYTES, time.monotonic() + _EXCERPT_SECONDS
    for sample in itertools.islice(pipeline.samples.as_numpy_iterator(), MAX_SAMPLES):
        samples.append(sample)
        room -= sum(getattr(part, "nbytes", 0) for part in tf.nest.flatten(sample))
        if room < 0 or time.monotonic() > deadline:
            return Excerpt(samples, pipeline.size, pipeline.batch_size)
    size = pipeline.size if len(samples) == MAX_SAMPLES else len(samples)
    return Excerpt(samples, size, pipeline.batch_size)
