"""Turns the descriptor's `dataset` into batches in host memory."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

import numpy
import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.pipelines import Pipeline, remade
from batchfit_probe.data import npz
from batchfit_probe.data.array_data import Synthetic
from batchfit_probe.data.base import Data, as_data_errors, refuse_workers
from batchfit_probe.data.scan import MAX_SAMPLES, scan, scan_seconds
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.protocol.job import InputSection, trains
from batchfit_probe.protocol.messages import DataInfo, LoaderSettings, refusal

_IMAGE_SIZE = 224


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    job, project, args = model.job, model.project, model.job["dataset"]["args"]
    refuse_workers(name, args)
    scheme, _, target = name.partition(":")
    if scheme == "npz":
        inputs, targets = npz.read(project.loaded(target), args)
        arrays = (inputs[0] if len(inputs) == 1 else tuple(inputs), targets)
        return RealData(lambda: arrays[: 1 + (targets is not None)], 0, known)
    if scheme == "imagefolder":
        if not (side := args.get("image_size", model.image_size)):
            side = getattr(model.build(None), "input_shape", [None] * 2)[1] or _IMAGE_SIZE
        return RealData(lambda: _images(str(project.loaded(target)), side), 0, known)
    factory = project.function(name)
    return RealData(lambda: factory(**args), scan_seconds(job), known)


def _images(folder: str, side: int) -> Any:
    try:
        return tf.keras.utils.image_dataset_from_directory(
            folder, image_size=(side, side), batch_size=None, crop_to_aspect_ratio=True
        )
    except (ValueError, tf.errors.OpError) as error:
        message = f"{error} An image folder holds one sub-folder of images per class."
        raise refusal("bad_dataset", message) from None


class RealData(Data):
    """The user's samples, batched anew at each size."""

    def __init__(
        self, make_source: Callable[[], Any], seconds: float, known: DataInfo | None
    ) -> None:
        self._make_source = make_source
        with tf.device("CPU:0"):
            self._pipeline = Pipeline(make_source())
        self._batches: Iterator[Any] | None = None
        self._size = 0
        self.info = known or self._describe(seconds)
        self.varies = self.info.varies

    def typical(self, size: int) -> Any:
        if self._batches is None or size != self._size:
            options = tf.data.Options()
            # Otherwise it would read ahead while steps are timed.
            options.autotune.enabled = False
            options.experimental_optimization.inject_prefetch = False
            self._batches = iter(self._pipeline.batches(size).with_options(options))
            self._size = size
        with as_data_errors(size):
            return next(self._batches)

    def worst(self, size: int) -> Any:
        batch = self.typical(size)
        if not self.varies:
            return batch
        parts = zip(tf.nest.flatten(batch), self.info.largest_shapes, strict=True)
        return tf.nest.pack_sequence_as(batch, list(itertools.starmap(_padded, parts)))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        self.release()
        with tf.device("CPU:0"):
            batches: Iterator[Any] = iter(remade(self._make_source, size, settings))
        return batches

    def release(self) -> None:
        self._batches = None

    def _describe(self, seconds: float) -> DataInfo:
        largest: list[list[int]] = []
        has_ended = False

        def samples() -> Iterator[tuple[int, Any]]:
            nonlocal has_ended
            for index, sample in enumerate(self._pipeline.samples.take(MAX_SAMPLES + 1)):
                parts = [part for part in tf.nest.flatten(sample) if isinstance(part, tf.Tensor)]
                found = [
                    list(p.shape) if isinstance(p, tf.Tensor) else []
                    for p in tf.nest.flatten(sample)
                ]
                largest[:] = [
                    list(map(max, a, b)) for a, b in zip(largest or found, found, strict=True)
                ]
                yield index, parts
            has_ended = True

        specs = tf.nest.flatten(self._pipeline.samples.element_spec)
        is_fixed = all(spec.shape.is_fully_defined() for spec in specs)
        with as_data_errors(2):
            found = scan(samples(), 0 if is_fixed and self._pipeline.size else seconds)
        loader = None if self._pipeline.is_excerpt else asdict(LoaderSettings())
        size = self._pipeline.size or (found.scanned if has_ended else None)
        return DataInfo(
            size,
            None if is_fixed else found.scanned,
            found.varies,
            loader=loader,
            batch_size=self._pipeline.batch_size,
            largest_shapes=largest,
        )


def _padded(part: Any, shape: list[int]) -> Any:
    """Padding costs the memory that a sample of that size would."""
    if not shape:
        return part
    missing = (max(0, most - length) for most, length in zip(shape, part.shape[1:], strict=True))
    return tf.pad(part, [(0, 0), *((0, count) for count in missing)])


class SyntheticData(Data):
    """Inputs from the descriptor or the model; targets that suit the model's outputs and loss."""

    def __init__(self, source: ModelSource, model: Any) -> None:
        job, dataset = source.job, source.job["dataset"]
        inputs = dataset["inputs"] or _declared_inputs(model, source, dataset["sequence_length"])
        self._made = Synthetic(inputs, job["seed"])
        self._classes = dataset["classes"]
        self._outputs = None
        if trains(job):
            self._outputs = _output_specs(model, self._made.inputs(2))
        settings = compat.compile_settings(model)
        self._loss = job["loss"] if job["loss"] != "auto" or not settings else settings["loss"]
        is_named = isinstance(self._outputs, dict)
        names = sorted(self._outputs or ()) if is_named else getattr(model, "output_names", None)
        if isinstance(self._loss, dict) and names:
            self._loss = [self._loss.get(name) for name in names]

    def typical(self, size: int) -> Any:
        inputs = self._made.inputs(size)
        if self._outputs is None or self._loss is None:
            return (inputs,)
        outputs = tf.nest.flatten(self._outputs)
        losses = tf.nest.flatten(self._loss)
        losses = losses if len(losses) == len(outputs) else losses[:1] * len(outputs)
        targets = [self._target(size, *pair) for pair in zip(outputs, losses, strict=True)]
        return inputs, tf.nest.pack_sequence_as(self._outputs, targets)

    def _target(self, size: int, output: Any, loss: Any) -> Any:
        name = str(getattr(loss, "__name__", None) or getattr(loss, "name", loss)).lower()
        shape, random = (size, *output.shape[1:]), self._made.random
        has_classes = name == "auto" and (self._classes or len(shape) == 2) and shape[-1] > 1
        if has_classes or "sparse" in name or name == "cross_entropy":
            return random.integers(self._classes or shape[-1], size=shape[:-1])
        if "categorical" in name:
            hot = random.integers(shape[-1], size=(*shape[:-1], 1)) == numpy.arange(shape[-1])
            return hot.astype("float32")
        values = random.random(shape, numpy.float32)
        return values.round() if "binary" in name else values


def _output_specs(model: Any, inputs: Any) -> Any:
    def spec(array: Any) -> Any:
        return tf.TensorSpec(array.shape, array.dtype)

    call = tf.function(lambda inputs: model(inputs, training=False))
    return call.get_concrete_function(tf.nest.map_structure(spec, inputs)).structured_outputs


def _declared_inputs(model: Any, source: ModelSource, length: int | None) -> list[InputSection]:
    tensors: list[Any] = []
    is_named = False
    with contextlib.suppress(AttributeError, ValueError):  # as for a model that was never called
        tensors = model.inputs or []
        is_named = isinstance(model.input, dict)
    layers = compat.layers_of(model)
    tables = [layer.input_dim for layer in layers if isinstance(layer, tf.keras.layers.Embedding)]
    inputs: list[InputSection] = []
    for name, tensor in model.input.items() if is_named else ((None, t) for t in tensors):
        shape: list[Any] = [side or length or source.image_size for side in tensor.shape[1:]]
        dtype = tf.as_dtype(tensor.dtype)
        if None in shape or dtype == tf.string:
            raise unknown_input()
        high = min(tables) if tables and dtype.is_integer and "mask" not in tensor.name else None
        kind = "float32" if dtype.is_floating else dtype.name
        inputs.append({"shape": shape, "dtype": kind, "high": high, "name": name})
    if not inputs:
        raise unknown_input()
    return inputs
