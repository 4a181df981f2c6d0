"""What the frameworks within batchfit share."""

from __future__ import annotations

import gc
import math
import platform
import random
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from batchfit_probe.backends.steps import Context, Results, Steps
from batchfit_probe.backends.switched import Switched
from batchfit_probe.data.base import Data, FunctionData
from batchfit_probe.data.hints import with_data_hints
from batchfit_probe.data.spread import Spread
from batchfit_probe.data.structures import count_bytes, count_values, shapes
from batchfit_probe.devices.host_device import usable_cores
from batchfit_probe.interfaces import Device, Framework, SelfTest, Workload
from batchfit_probe.numerics.agreement import Tensors, require_finite
from batchfit_probe.numerics.precision import PRECISIONS, Precision
from batchfit_probe.options.base import Parts
from batchfit_probe.project.models import ModelSource, building, open_model, require_kind
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import (
    Compiling,
    DataInfo,
    LoaderSettings,
    ModelInfo,
    Note,
    Runtime,
    refusal,
)

_Steps = TypeVar("_Steps", bound=Steps)


class _Check(Protocol):
    """A framework's numerics check, which is made from its workload."""

    def run(self, batch: Any, size: int, reference_size: int | None) -> list[Note]: ...


class BuiltInFramework(Framework):
    """A framework, given as the classes of its parts."""

    name: ClassVar[str]
    version: ClassVar[str]
    device_classes: ClassVar[Sequence[type[Device]]]
    workload_class: ClassVar[Callable[..., Workload]]
    self_test_class: ClassVar[Callable[..., SelfTest]]

    def threads(self) -> int:
        return usable_cores()

    def runtime(self) -> Runtime:
        return Runtime(self.name, self.version, platform.python_version(), self.threads())

    def device_kinds(self) -> Mapping[str, type[Device]]:
        return {device.kind: device for device in self.device_classes}

    def workload(
        self, job: Job, project: Project, device: Device, known: DataInfo | None
    ) -> Workload:
        return type(self).workload_class(job, project, device, known)

    def self_test_workload(self, device: Device) -> SelfTest:
        return type(self).self_test_class(device)


class ModelWorkload(Workload, Generic[_Steps]):
    """Holds one built model at a time, and one batch for it. A framework adds the classes and
    the abstract methods."""

    # The framework's name, for those that take options.
    framework: ClassVar[str] = ""
    # What a source must build, and how to say so.
    model_class: ClassVar[tuple[type, str]]
    # The first that serves the job's mode and takes the model runs it.
    step_classes: Sequence[type[_Steps]]
    check_class: ClassVar[Callable[..., _Check]]
    # Batches from `dataset.source`, and for a job without data, batches that suit the model.
    read_source: Callable[[str, ModelSource, DataInfo | None], Data]
    synthetic_data: Callable[[ModelSource, Any], Data]

    steps: _Steps
    batches: Data
    _host_batch: Any = None
    _batch: Any = None
    # The `_build_key` of the model in `steps`; None when it must be built anew.
    _built_for: object = None

    def __init__(self, job: Job, project: Project, device: Device, known: DataInfo | None) -> None:
        self.job, self.project, self.device = job, project, device
        self.options, self._job_as_given = Switched(self.framework, {}), job
        self.seed(job["seed"])
        self.source = open_model(job, project)
        if function := job["dataset"]["batch"]:
            make_batch = project.function(function)
            self.batches = FunctionData(make_batch, job["dataset"]["args"])
        elif source := job["dataset"]["source"]:
            self.batches = self.read_source(source, self.source, known)
            self.data = self.batches.info

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed every generator that a model may draw from."""

    @abstractmethod
    def to_device(self, batch: Any) -> Any:
        """A batch from host memory, as the steps take it."""

    @abstractmethod
    def _tensors(self, value: Any) -> list[Any]:
        """The tensors in a structure, as NumPy arrays or as something that acts like them."""

    def _build(self, precision: Precision) -> Any:
        """A new model from the source, already in this precision where that can be had."""
        return self.source.build(None)

    def _build_key(self, precision: Precision) -> object:
        """Equal for the precisions that can share a built model."""
        return precision

    def use_options(self, options: Mapping[str, bool | int]) -> None:
        if options != self.options.values:
            self.options, self._built_for = Switched(self.framework, options), None
            self.job = self.options.applied_to(self._job_as_given)

    def parts(self) -> Parts:
        return Parts(self.framework, [self.steps.model], self.steps.optimizers())

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        precision = PRECISIONS[dtype]
        if self._built_for != self._build_key(precision):
            self.rebuild(precision)
            self._built_for = self._build_key(precision)
        self.steps.begin(precision, accumulating, self.options.allows_for_new_shapes(self.data))
        self.options.begin_trial()
        self._size = batch_size
        self.put(self.batches.worst(batch_size))
        self._shapes_run = [shapes(self._host_batch)]
        self._spread: Spread | None = None
        self._worst_values, self._worst_seconds = count_values(self._host_batch), 0.0

    def forget_model(self) -> None:
        """The next `prepare` builds it anew."""
        self._built_for = None

    def drop_model(self) -> None:
        self.forget_model()
        if hasattr(self, "steps"):
            del self.steps
            self._clear_framework()
            gc.collect()
            self.device.empty_cache()
            self.device.reset_peak()

    def rebuild(self, precision: Precision) -> None:
        """The old model goes first, or it would count towards the new one's peak."""
        self.drop_model()
        self.seed(self.job["seed"])
        with building():
            require_kind(model := self._build(precision), *self.model_class)
            self._model_name = f"{type(model).__module__}.{type(model).__qualname__}"
            if not hasattr(self, "batches"):
                self.batches = self.synthetic_data(self.source, model)
            self.steps = self._new_steps(model, precision)

    def _new_steps(self, model: Any, precision: Precision) -> _Steps:
        self.steps = self._steps_for(model, self._context(precision))
        for option in self.options.each:
            option.switch_on(self.parts())
        return self.steps

    def _context(self, precision: Precision) -> Context:
        return Context(self.job, self.project, self.device, precision)

    def _steps_for(self, model: Any, context: Context) -> _Steps:
        mode = self.job["mode"]
        for kind in self.step_classes:
            if kind.mode == mode and kind.takes(model):
                return kind(model, context)
        raise refusal("unsupported", f"this framework has no mode: {mode}; pick another")

    def _clear_framework(self) -> None:
        """Make the framework let go of a model that we have dropped."""

    def warm_up_step(self) -> bool:
        start = time.perf_counter()
        with (
            with_data_hints(self._host_batch),
            self.options.watching(self.job["compile"]),
            self.options.step(is_new_shape=not self._worst_seconds),
        ):
            is_warm = self.steps.warm_up(self._batch)
        self._worst_seconds = time.perf_counter() - start
        return is_warm

    def _end_warm_up(self) -> None:
        self.options.require_effect(self.parts())
        self.options.settle(self.batches.varies, self._step_on_another_batch)

    def _step_on_another_batch(self) -> None:
        if self.batches.varies:
            self.put(self.batches.typical(self._size))
        self._untimed_step()

    def _compiling(self) -> Compiling | None:
        return self.options.compiled_so_far()

    def _untimed_step(self) -> None:
        if is_new := (found := shapes(self._host_batch)) not in self._shapes_run:
            self._shapes_run.append(found)
        with self.options.step(is_new):
            self.compute()
            self.update()
        self.device._forget_kernel_search()

    def load_typical_batch(self) -> int:
        if self.batches.varies:
            self._load(self.batches.typical(self._size))
        return self._samples

    def load_next_batch(self) -> None:
        self.load_typical_batch()

    def load_block(self, steps: int) -> Iterator[tuple[int, int]]:
        if not self.batches.varies:
            with self.options.step(is_new_shape=False):
                yield steps, self._samples
            return
        if self._spread is None:
            # Or the user's own random draws would be the same in every probe.
            self.seed(random.SystemRandom().getrandbits(31))
            self._spread = Spread(self.batches, self._size, self._worst_values, self._worst_seconds)
        for count in self._spread.block(steps, self._load):
            with self.options.step(is_new_shape=False):
                yield count, self._samples

    def _load(self, batch: Any) -> None:
        self.put(batch)
        if self._compiles() and shapes(batch) not in self._shapes_run:
            # A new shape may be traced or compiled, which is no part of a step's time.
            self._untimed_step()

    def _compiles(self) -> bool:
        """Whether the first step on a new shape takes longer than the next."""
        return True

    def put(self, batch: Any) -> int:
        self._host_batch, self._batch = batch, self.to_device(batch)
        self._samples = self.batches.drawn or self._size
        return self._samples

    def host_batch(self, batch_size: int) -> Any:
        return self.batches.typical(batch_size)

    def stream(self, settings: LoaderSettings | None) -> Iterator[Any]:
        return self.batches.stream(self._size, settings)

    def tokens(self) -> int | None:
        return self.steps.count_tokens(self._host_batch)

    def compute(self) -> None:
        self.steps.compute(self._batch)

    def update(self) -> None:
        self.steps.update()

    def call(self) -> None:
        self._batch = self.to_device(self._host_batch)
        super().call()
        self._to_host(self.steps.result)

    def output_bytes(self) -> int:
        return count_bytes(self.steps.result)

    def _to_host(self, value: Any) -> object:
        return self._tensors(value)

    def read(self, results: Results) -> Tensors:
        return {name: self._tensors(value) for name, value in results.items()}

    def require_finite(self) -> None:
        require_finite(self.read(self.steps.latest()), self.steps.precision.name)

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        self.prepare(batch_size, dtype, accumulating=False)
        # The check changes the model, and copies its own batches.
        self._built_for = self._batch = None
        return type(self).check_class(self).run(self._host_batch, batch_size, reference_size)

    def release(self) -> None:
        self._host_batch = self._batch = None
        if hasattr(self, "batches"):
            self.batches.release()
        if hasattr(self, "steps"):
            self.steps.release()

    def _model_info(
        self,
        weights: Iterable[Any],
        trainable: Sequence[Any],
        layers: Iterable[Any],
        inputs: Any,
        **particulars: Any,
    ) -> ModelInfo:
        return ModelInfo(
            model_class=self._model_name,
            parameters=sum(math.prod(weight.shape) for weight in weights),
            trainable_parameters=sum(math.prod(weight.shape) for weight in trainable),
            input_shapes=shapes(inputs)[:8],
            has_batch_norm=any("BatchNorm" in type(layer).__name__ for layer in layers),
            trainable_bytes=count_bytes(trainable),
            weights=self.source.weights,
            repository=self.source.repository,
            revision=self.source.revision,
            has_stand_in_loss=self.steps.has_stand_in_loss,
            **particulars,
        )
