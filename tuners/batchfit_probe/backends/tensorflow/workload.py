"""A Keras model with its data on one device."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat, numerics, policies
from batchfit_probe.backends.tensorflow.data import SyntheticData, open_data
from batchfit_probe.backends.tensorflow.devices import TensorFlowDevice
from batchfit_probe.backends.tensorflow.flops import count_flops
from batchfit_probe.backends.tensorflow.steps import Inference, Training, split
from batchfit_probe.data.array_data import count_samples, shapes
from batchfit_probe.data.base import Data
from batchfit_probe.interfaces import Workload
from batchfit_probe.numerics import agreement, arrays
from batchfit_probe.project.models import building, open_model, require_kind
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    KERAS_POLICIES,
    DataInfo,
    DeviceInfo,
    Failure,
    LoaderSettings,
    ModelInfo,
    Note,
    refusal,
)

_HALVES = {"fp16": tf.float16, "bf16": tf.bfloat16}


class KerasWorkload(Workload):
    _steps: Inference
    _data: Data
    _host_batch: Any = None
    _batch: Any = None
    _result: Any = None
    _compute: Any = None
    _update: Any = None

    def __init__(
        self, job: Job, project: Project, device: TensorFlowDevice, known: DataInfo | None
    ) -> None:
        if job["compile"] and not device.has_xla:
            raise refusal("unsupported", f"{device.kind} has no XLA; remove compile: true")
        if job.get("live"):
            _require_room(device.info)
        self._job = job
        self._project = project
        self._device = device
        tf.keras.utils.set_random_seed(job["seed"])
        self._source = open_model(job, project)
        self._own_policy = tf.keras.mixed_precision.global_policy().name
        self._asks_for_xla = False
        if real := open_data(job, project, self._source, known):
            self._data = real
        self.data = real.info if real else DataInfo()
        self._built_for: str | None = None
        self._keeps_policy = self._source.name.endswith(".keras")
        self._dtype = ""
        self._size = self._samples = self._steps_run = 0
        self._shapes_run: set[str] = set()

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        self._dtype, self._size, self._steps_run = dtype, batch_size, 0
        if self._built_for != KERAS_POLICIES.get(dtype, dtype):
            self._build(dtype)
        steps = self._steps
        # New graphs: an old one would go on to a graph for any batch size, which is slower.
        self._compute, self._update = self._graph(steps.step), None
        if accumulating and isinstance(steps, Training):
            steps.begin_accumulating()
            self._compute = self._graph(steps.accumulate)
            self._update = self._graph(steps.apply_accumulated)
        self._load(self._data.worst(batch_size))
        self._shapes_run = {str(shapes(self._batch))}

    def warm_up_step(self) -> bool:
        before = self._loss_scale() if self._steps_run else math.inf
        self.compute()
        self.update()
        self._steps_run += 1
        if self._steps_run == 1:
            self._verify_dtype()
        # A step that overflows lowers the scale, and skips the optimizer.
        return self._loss_scale() >= before

    def load_typical_batch(self) -> int:
        if self._data.varies:
            self._load(self._data.typical(self._size))
            if (found := str(shapes(self._batch))) not in self._shapes_run:
                # A new shape may be traced or compiled, which must not be timed.
                self._shapes_run.add(found)
                self.compute()
        return self._samples

    def compute(self) -> None:
        self._result = self._compute(self._batch)

    def update(self) -> None:
        if self._update:
            self._update()

    def several_steps(self, count: int) -> Callable[[], object] | None:
        if self._update or not isinstance(self._steps, Training):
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
            with tf.control_dependencies(tf.nest.flatten(self._compute(batch))):
                return done + 1

        return lambda: run(self._batch)

    def put(self, batch: Any) -> int:
        self._load(batch)
        return self._samples

    def host_batch(self, batch_size: int) -> Any:
        return self._data.typical(batch_size)

    def stream(self, settings: LoaderSettings | None) -> Iterator[Any]:
        return self._data.stream(self._size, settings)

    def flops_per_sample(self) -> float | None:
        graph = self._compute.get_concrete_function(self._batch).graph
        # A graph for batches of any shape would be counted only in part.
        is_sized = all(
            part.shape.is_fully_defined() for part in graph.inputs if part.dtype != tf.resource
        )
        return count_flops(graph) / self._samples or None if is_sized else None

    def call(self) -> None:
        self._batch = self._to_device(self._host_batch)
        self.compute()
        self.update()
        numerics.to_arrays(self._result)

    def require_finite(self) -> None:
        if not all(map(arrays.is_finite, numerics.to_arrays(self._result))):
            what = "loss" if self._job["mode"] == "train" else "output"
            raise Failure("numerics", f"the {what} is NaN or infinite in {self._dtype}")

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        self.prepare(batch_size, dtype, accumulating=False)
        self._built_for, use_xla = None, self._job["compile"]
        weights = self._steps.model.get_weights()
        sketch = numerics.finite_sketch(self._steps, self._batch, dtype, use_xla)
        if not self._steps.repeatable:
            return [agreement.unchecked("the model's own train_step cannot be repeated")]
        if reference_size is None or dtype == "as-is":
            return []
        if agreement.has_reference(dtype, use_xla):
            if reference_size != batch_size:
                self._load(self._data.typical(reference_size))
                self._steps.model.set_weights(weights)
                sketch = numerics.finite_sketch(self._steps, self._batch, dtype, use_xla)
            self._rebuild_in_fp32(weights)
            numerics.compare(
                sketch, self._steps, self._batch, agreement.against_fp32(dtype, use_xla)
            )
        return [] if self._device.kind == "cpu" else self._check_against_cpu(weights)

    def release(self) -> None:
        self._host_batch = self._batch = self._result = self._compute = self._update = None
        if hasattr(self, "_data"):
            self._data.release()

    def describe(self) -> ModelInfo:
        model = self._steps.model
        return ModelInfo(
            model_class=f"{type(model).__module__}.{type(model).__qualname__}",
            parameters=sum(math.prod(weight.shape) for weight in model.weights),
            trainable_parameters=sum(math.prod(weight.shape) for weight in model.trainable_weights),
            input_shapes=shapes(split(self._batch)[0])[:8],
            has_batch_norm=any("BatchNorm" in type(x).__name__ for x in compat.layers_of(model)),
            weights=self._source.weights,
            own_dtype={v: k for k, v in reversed(KERAS_POLICIES.items())}.get(
                model.dtype_policy.name
            ),
            groups_steps=isinstance(self._steps, Training),
            keeps_saved_policy=self._keeps_policy,
            asks_for_xla=self._asks_for_xla and self._device.has_xla,
        )

    def _graph(self, function: Callable[..., Any]) -> Any:
        return tf.function(function, jit_compile=self._job["compile"], reduce_retracing=True)

    def _build(self, dtype: str) -> None:
        self._built_for = self._compute = self._update = None
        if hasattr(self, "_steps"):
            del self._steps
            tf.keras.backend.clear_session()
            gc.collect()
            self._device.empty_cache()
            self._device.reset_peak()
        with building():
            self._steps = self._make_steps(dtype)
        self._built_for = KERAS_POLICIES.get(dtype, dtype)

    def _make_steps(self, dtype: str) -> Inference:
        policy = KERAS_POLICIES.get(dtype)
        tf.keras.utils.set_random_seed(self._job["seed"])
        tf.keras.mixed_precision.set_global_policy(policy or self._own_policy)
        model = self._source.build(None)
        require_kind(model, tf.keras.Model, "a keras.Model")
        settings = compat.compile_settings(model)
        self._asks_for_xla = bool(settings and model.jit_compile)
        if not hasattr(self, "_data"):
            self._data = SyntheticData(self._job, self._source, model)
        if not model.built:
            model(split(self._to_device(self._data.typical(2)))[0])
        if policy and policies.ignores(model, policy):
            tf.keras.mixed_precision.set_global_policy(policy)
            model, self._keeps_policy = policies.with_policy(model, policy), True
        if self._job["mode"] == "infer":
            return Inference(model)
        is_scaled = any(x.dtype_policy.name == "mixed_float16" for x in compat.layers_of(model))
        return Training(model, settings, self._job, self._project, is_scaled)

    def _loss_scale(self) -> float:
        scale = compat.loss_scale(self._steps.optimizer)
        return 1.0 if scale is None else float(scale.numpy())

    def _verify_dtype(self) -> None:
        """Layers may keep a policy of their own."""
        if (wanted := _HALVES.get(self._dtype.removesuffix("-true"))) is None:
            return
        graph = self._compute.get_concrete_function(self._batch).graph
        operations = [op for op in graph.get_operations() if op.type not in ("Cast", "Const")]
        seen = {out.dtype for op in operations for out in op.outputs if out.dtype.is_floating}
        if wanted not in seen:
            ran = ", ".join(sorted(dtype.name for dtype in seen))
            raise Failure("unsupported", f"{self._dtype} was asked for, but the model ran in {ran}")

    def _load(self, batch: Any) -> None:
        self._host_batch = tuple(batch) if isinstance(batch, list) else batch
        self._batch = self._to_device(self._host_batch)
        self._samples = count_samples(batch, self._size)

    def _to_device(self, batch: Any, device: str | None = None) -> Any:
        with tf.device(device or self._device.name):
            return tf.nest.map_structure(lambda x: None if x is None else tf.identity(x), batch)

    def _rebuild_in_fp32(self, weights: list[Any]) -> None:
        self._build("fp32")
        self._built_for = None
        self._steps.model.set_weights(weights)

    def _check_against_cpu(self, weights: list[Any]) -> list[Note]:
        batch = self._data.typical(min(self._size, agreement.CPU_CHECK_SIZE))
        tf.config.experimental.enable_tensor_float_32_execution(False)
        try:
            # Batch statistics of so few samples would turn rounding into chaos.
            self._rebuild_in_fp32(weights)
            _freeze_batch_norm(self._steps.model)
            sketch = numerics.finite_sketch(self._steps, self._to_device(batch), "fp32", False)
            with tf.device("CPU:0"):
                self._rebuild_in_fp32(weights)
                _freeze_batch_norm(self._steps.model)
                standard = agreement.against_cpu(self._device.kind)
                numerics.compare(sketch, self._steps, self._to_device(batch, "CPU:0"), standard)
        except Failure:
            raise
        except Exception as error:  # such as an operator that exists on the GPU only
            cause = classify(error).message[:200]
            return [agreement.unchecked(f"the comparison with the CPU could not run ({cause})")]
        return []


def _require_room(card: DeviceInfo) -> None:
    """By default the caller's TensorFlow reserves all but a gigabyte or two, and keeps it."""
    free, total = card.free_memory_bytes, card.total_memory_bytes
    if card.kind in ("cuda", "rocm") and free and total and free < min(3 * 2**30, total / 2):
        raise refusal(
            "device_full",
            f"only {free / 2**30:.1f} of the card's {total / 2**30:.1f} GiB are free, most likely "
            "because your own TensorFlow has reserved the rest; start Python with "
            "TF_FORCE_GPU_ALLOW_GROWTH=true",
        )


def _freeze_batch_norm(model: Any) -> None:
    for layer in compat.layers_of(model):
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.trainable = False
