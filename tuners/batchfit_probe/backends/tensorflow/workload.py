"""A Keras model with its data on one device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy
import tensorflow as tf

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.steps import few_samples
from batchfit_probe.backends.tensorflow import compat
from batchfit_probe.backends.tensorflow.data import SyntheticData, read_source
from batchfit_probe.backends.tensorflow.devices import TensorFlowDevice
from batchfit_probe.backends.tensorflow.flops import count_flops
from batchfit_probe.backends.tensorflow.learner import KerasLearner
from batchfit_probe.backends.tensorflow.numerics import KerasCheck
from batchfit_probe.backends.tensorflow.steps import Inference, KerasSteps, Training, split
from batchfit_probe.numerics.precision import PRECISIONS, Precision
from batchfit_probe.options.base import Parts, does_not_apply
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job, trains
from batchfit_probe.protocol.messages import DataInfo, DeviceInfo, ModelInfo, refusal


class KerasWorkload(ModelWorkload[KerasSteps]):
    """Builds the model anew for each dtype policy."""

    device: TensorFlowDevice
    framework = "tensorflow"
    model_class = tf.keras.Model, "a keras.Model"
    step_classes, check_class = (Training, Inference), KerasCheck
    read_source, synthetic_data = staticmethod(read_source), staticmethod(SyntheticData)
    _has_built = False

    def __init__(
        self, job: Job, project: Project, device: TensorFlowDevice, known: DataInfo | None
    ) -> None:
        if job["compile"] and not device.has_xla:
            raise refusal("unsupported", f"{device.kind} has no XLA; remove `compile: true`")
        if job.get("live"):
            _require_room(device.info)
        super().__init__(job, project, device, known)
        self._own_policy = tf.keras.mixed_precision.global_policy().name

    def use_options(self, options: Mapping[str, bool | int]) -> None:
        super().use_options(options)
        if self.job["compile"] and not self.device.has_xla:
            raise does_not_apply(f"{self.device.kind} has no XLA")

    def parts(self) -> Parts:
        """XLA is a setting of the traced step."""
        return Parts(self.framework, [self.steps.function])

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        self._size = batch_size
        if hasattr(self, "steps") and self.steps.keeps_state:
            self._built_for = None
        super().prepare(batch_size, dtype, accumulating)

    def seed(self, seed: int) -> None:
        tf.keras.utils.set_random_seed(seed)

    def to_device(self, batch: Any) -> Any:
        batch = tuple(batch) if isinstance(batch, list) else batch
        with tf.device(self.device.name):
            return tf.nest.map_structure(lambda x: None if x is None else tf.identity(x), batch)

    def several_steps(self, count: int) -> Callable[[], object] | None:
        if self.steps.accumulating or not self.steps.trains:
            return None

        @tf.function  # type: ignore[untyped-decorator]
        def run(batch: Any) -> None:
            tf.while_loop(
                lambda done: done < count,
                lambda done: (step(batch, done),),
                (0,),
                parallel_iterations=1,
            )

        def step(batch: Any, done: Any) -> Any:
            with tf.control_dependencies(tf.nest.flatten(self.steps.function(batch))):
                return done + 1

        return lambda: run(self._batch)

    def flops_per_sample(self) -> float | None:
        graph = self.steps.function.get_concrete_function(self._batch).graph
        # A graph for batches of any shape would be counted only in part.
        is_sized = all(
            part.shape.is_fully_defined() for part in graph.inputs if part.dtype != tf.resource
        )
        return count_flops(graph) / self._samples or None if is_sized else None

    def describe(self) -> ModelInfo:
        model = self.steps.model
        own = (p.name for p in PRECISIONS.values() if p.keras_policy == model.dtype_policy.name)
        return self._model_info(
            model.weights,
            model.trainable_weights,
            compat.layers_of(model),
            split(self._batch)[0],
            own_dtype=next(own, None),
            step=self.steps.called(self._batch),
            groups_steps=self.steps.trains,
            keeps_saved_policy=self.steps.ignored_policy or self.source.name.endswith(".keras"),
            asks_for_xla=self.steps.asks_for_xla and self.device.has_xla,
        )

    def _learner(self) -> KerasLearner:
        return KerasLearner(self)

    def _build(self, precision: Precision) -> Any:
        tf.keras.mixed_precision.set_global_policy(precision.keras_policy or self._own_policy)
        model = super()._build(precision)
        if isinstance(model, tf.keras.Model) and compat.is_stateful(model):
            _require_built_for(model, self._size)
        return model

    def _build_key(self, precision: Precision) -> object:
        return precision.keras_policy or precision.name

    def _new_steps(self, model: Any, precision: Precision) -> KerasSteps:
        is_stateful = compat.is_stateful(model)
        if is_stateful and not self._has_built:
            # Making synthetic data may have built it, for another size.
            model = self._build(precision)
        self._has_built = True
        if trains(self.job) and compat.has_no_call(model):
            if not model.weights:
                fix = "give its parts a keras.Input, or build them in the factory"
                raise refusal("bad_model", f"the model has no call() and no weights yet; {fix}")
        elif not model.built:
            size = self._size if is_stateful else few_samples(self.job, 2)
            model(split(self.to_device(self.batches.typical(size)))[0])
        return super()._new_steps(model, precision)

    def _clear_framework(self) -> None:
        tf.keras.backend.clear_session()

    def _tensors(self, value: Any) -> list[Any]:
        found = tf.nest.flatten(value, expand_composites=True)
        return [numpy.asarray(part.numpy()) for part in found if isinstance(part, tf.Tensor)]


def _require_built_for(model: Any, size: int) -> None:
    with contextlib.suppress(AttributeError, ValueError):  # as for a model that was never called
        if model.inputs and (fixed := model.inputs[0].shape[0]) not in (None, size):
            fix = f"set `limits.min_batch_size` and `limits.max_batch_size` to {fixed}"
            raise refusal("bad_model", f"this stateful model takes batches of {fixed} only; {fix}")


def _require_room(gpu: DeviceInfo) -> None:
    """By default the caller's TensorFlow reserves all but a gigabyte or two, and keeps it."""
    free, total = gpu.free_memory_bytes, gpu.total_memory_bytes
    if gpu.kind in ("cuda", "rocm") and free and total and free < min(3 * 2**30, total / 2):
        raise refusal(
            "device_full",
            f"only {free / 2**30:.1f} of the GPU's {total / 2**30:.1f} GiB are free, most likely "
            "because your own TensorFlow has reserved the rest; start Python with "
            "TF_FORCE_GPU_ALLOW_GROWTH=true",
        )
