"""Turns the descriptor's `dataset` into batches in host memory."""

from __future__ import annotations

import contextlib
import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy
import tensorflow as tf

from batchfit_probe.backends.steps import few_samples
from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.holding_out import Split
from batchfit_probe.backends.tensorflow.pipelines import Pipeline, batched, count_rows
from batchfit_probe.data import growth, npz, pictures
from batchfit_probe.data.array_data import Synthetic, padded_notes
from batchfit_probe.data.base import Data, refuse_workers
from batchfit_probe.data.errors import as_data_errors
from batchfit_probe.data.scan import MAX_SAMPLES, scan, scan_seconds
from batchfit_probe.data.structures import count_values
from batchfit_probe.data.windows import head
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.protocol.job import InputSection, trains
from batchfit_probe.protocol.messages import DataInfo, Failure, LoaderSettings, refusal

_IMAGE_SIZE = 224
_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif")
_KEPT_BATCHES = 2048


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    job, project, args = model.job, model.project, model.job["dataset"]["args"]
    refuse_workers(name, args)
    scheme, _, target = name.partition(":")
    if scheme == "npz":
        inputs, targets, notes = npz.read(project.loaded(target), args)
        arrays = (inputs[0] if len(inputs) == 1 else tuple(inputs), targets)
        return RealData(lambda: arrays[: 1 + (targets is not None)], 0, known, notes)
    if scheme == "imagefolder":
        if not (side := args.get("image_size", model.image_size)):
            side = getattr(model.build(None), "input_shape", [None] * 2)[1] or _IMAGE_SIZE
        found = pictures.listing(project.loaded(target), _SUFFIXES)
        return RealData(lambda: _images(found, side), 0, known, found.notes)
    return RealData(project._data_factory(name, args), scan_seconds(job), known, {})


def _images(found: pictures.ImageFiles, side: int) -> Any:
    """As `image_dataset_from_directory` reads them, but an unreadable file is named."""

    def decoded(file: Any) -> tuple[Any, Any]:
        image = tf.io.decode_image(tf.io.read_file(file), channels=3, expand_animations=False)
        sides = tf.shape(image)[:2]
        square = tf.image.resize_with_crop_or_pad(image, *[tf.reduce_min(sides)] * 2)
        return file, tf.ensure_shape(tf.image.resize(square, (side, side)), (side, side, 3))

    def checked(wanted: tuple[Any, Any], got: tuple[Any, Any]) -> tuple[Any, Any]:
        message = tf.strings.join([wanted[0], " is not a readable image; repair or remove it"])
        with tf.control_dependencies([tf.debugging.Assert(wanted[0] == got[0], [message])]):
            return tf.identity(got[1]), wanted[1]

    pairs = random.Random(0).sample(
        [*zip(found.files, found.labels, strict=True)], len(found.files)
    )
    files, labels = map(list, zip(*pairs, strict=True))
    # A file that is skipped shows as the next in its place, so the last needs one after it.
    read = tf.data.Dataset.from_tensor_slices(files + files[:1])
    read = read.map(decoded, tf.data.AUTOTUNE).ignore_errors()
    images = tf.data.Dataset.zip((tf.data.Dataset.from_tensor_slices((files, labels)), read))
    return images.map(checked).apply(tf.data.experimental.assert_cardinality(len(files)))


class RealData(Data):
    """The user's samples, batched anew at each size. Where the padding or packing depends on the
    size, their own pipeline does that."""

    def __init__(
        self,
        make_source: Callable[[], Any],
        seconds: float,
        known: DataInfo | None,
        notes: dict[str, str],
    ) -> None:
        self._make_source = make_source
        self._batches: Iterator[Any] | None = None
        self._kept: list[Any] = []
        self._splits: dict[int, Split] = {}
        self._size, self._random = 0, random.Random()
        with tf.device("CPU:0"):
            self._pipeline = Pipeline(make_source())
        if known is None:
            known = self._describe(seconds)
            known = replace(known, notes=notes | self._remarks(known, is_own=seconds > 0))
        self.info, self.varies = known, known.varies

    def typical(self, size: int) -> Any:
        with as_data_errors(size):
            if self._batches is None or size != self._size:
                self._begin(size)
            assert self._batches is not None
            return self._counted(
                self._random.choice(self._kept) if self._kept else next(self._batches)
            )

    def worst(self, size: int) -> Any:
        batch = self.typical(size)
        if not self.varies:
            return batch
        if not self._pipeline.has_rows:
            return max(self._kept or [batch], key=count_values)
        batch = self._counted(max(self._kept or [batch], key=count_rows))
        parts = zip(tf.nest.flatten(batch), self.info.largest_shapes, strict=True)
        return tf.nest.pack_sequence_as(batch, list(itertools.starmap(_padded, parts)))

    def stream(self, size: int, settings: LoaderSettings | None) -> Iterator[Any]:
        self.release()
        with tf.device("CPU:0"):
            batches = iter(self._pipeline.stream(self._make_source, size, settings))
        return map(self._counted, batches)

    def held_out(self, count: int, size: int) -> list[Any]:
        return self._split(count).held_out(size)

    def others(self, count: int, size: int, seed: int) -> Iterator[Any]:
        self.release()
        return self._split(count).others(size, seed)

    def _split(self, count: int) -> Split:
        if count not in self._splits:
            self._splits[count] = Split(self._make_source, count)
        return self._splits[count]

    def release(self) -> None:
        self._batches, self._kept = None, []

    def _begin(self, size: int) -> None:
        self.release()
        pipeline, options = self._pipeline, tf.data.Options()
        # Otherwise it would read ahead while steps are timed.
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        with tf.device("CPU:0"):
            is_remade = self.varies or not pipeline.has_rows
            own = pipeline.resized(self._make_source, size) if is_remade else None
            endless = batched(pipeline.samples.repeat(), size) if own is None else own.repeat()
            self._batches, self._size = iter(endless.with_options(options)), size
            if self.varies:
                # Read from its start in each probe, it would only ever give its first few batches.
                one_pass = batched(pipeline.samples, size) if own is None else own
                kept, is_whole = head(one_pass.take(_KEPT_BATCHES).with_options(options))
                self._kept = kept if is_whole or len(kept) >= 8 else []
        if own is not None and own.cardinality() == 0:
            raise Failure("size_limit", f"`dataset.source` gives no full batch of {size}")

    def _counted(self, batch: Any) -> Any:
        self.drawn = count_rows(batch) if self._pipeline.has_buckets else None
        return batch

    def _remarks(self, info: DataInfo, is_own: bool) -> dict[str, str]:
        """Warnings by their code. Raises if no other batch size can be measured."""
        pipeline = self._pipeline
        if pipeline.form in ("pipeline", "dataset") and is_own:
            first = list(pipeline.samples.take(2))
            if pipeline.size is None and not pipeline.is_excerpt:
                growth.require_single_samples(first, "end the pipeline with .batch()")
            return growth.batched_notes(first)
        if pipeline.form in ("batched_pipeline", "batches") and (
            info.varies or not pipeline.has_rows
        ):
            with tf.device("CPU:0"):
                if pipeline.resized(self._make_source, 2) is not None:
                    return {}
            if pipeline.has_rows:
                return padded_notes()
            found = "the pipeline's batches have no row for each sample, and cannot be resized"
            raise refusal("bad_dataset", f"{found}; use `dataset.batch`")
        return {}

    def _padding_hides_lengths(self) -> bool:
        """Where each of the user's batches has a long sample, its rows all look alike."""
        with tf.device("CPU:0"):
            singles = self._pipeline.resized(self._make_source, 1)
            return singles is not None and len(set(map(count_values, singles.take(64)))) > 1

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
        with as_data_errors():
            found = scan(samples(), 0 if is_fixed and self._pipeline.size else seconds)
        loader = None if self._pipeline.is_excerpt else asdict(LoaderSettings())
        size = self._pipeline.size or (found.scanned if has_ended else None)
        return DataInfo(
            size,
            None if is_fixed else found.scanned,
            found.varies or (not is_fixed and self._padding_hides_lengths()),
            loader=loader,
            batch_size=self._pipeline.batch_size,
            largest_shapes=largest,
            drops_last=self._pipeline.drops_last,
            form=self._pipeline.form if self._pipeline.has_rows else "packed_pipeline",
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
        self._target_shape = dataset.get("target_shape")
        if trains(job) and not compat.has_no_call(model):
            self._outputs = _output_specs(model, self._made.inputs(few_samples(job, 2)))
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
        if self._target_shape is not None:
            given = (size, *self._target_shape)
            if self._classes or "sparse" in name or name == "cross_entropy":
                return random.integers(self._classes or shape[-1], size=given)
            shape = given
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
