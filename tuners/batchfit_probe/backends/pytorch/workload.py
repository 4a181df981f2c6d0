"""A PyTorch model with its data on one device."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.pytorch import batches, state, targets
from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.exporting import Exported, export
from batchfit_probe.backends.pytorch.learner import TorchLearner
from batchfit_probe.backends.pytorch.lightning import LightningInference, LightningTraining
from batchfit_probe.backends.pytorch.numerics import TorchCheck
from batchfit_probe.backends.pytorch.overlap import overlapped
from batchfit_probe.backends.pytorch.paused.steps import PausedTraining
from batchfit_probe.backends.pytorch.precision import name_of, torch_dtype
from batchfit_probe.backends.pytorch.sources import read_source, synthetic_data
from batchfit_probe.backends.pytorch.steps import Inference, TorchSteps
from batchfit_probe.backends.pytorch.training import Training
from batchfit_probe.backends.steps import Context, few_samples
from batchfit_probe.data.spread import Spread
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import ModelInfo


class TorchWorkload(ModelWorkload[TorchSteps]):
    """One built model serves every precision that has the same type of weights."""

    device: TorchDevice
    framework = "torch"
    model_class = torch.nn.Module, "a torch.nn.Module"
    step_classes = LightningTraining, Training, LightningInference, Inference
    check_class = TorchCheck
    read_source, synthetic_data = staticmethod(read_source), staticmethod(synthetic_data)

    _has_chosen_targets = False
    # The batch size and the accumulation of the trial that is being prepared.
    _trial = 1, 1

    def seed(self, seed: int) -> None:
        random.seed(seed)
        torch.manual_seed(seed)
        if numpy := sys.modules.get("numpy"):
            numpy.random.seed(seed % 2**32)

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        self._trial = batch_size, self._accumulation if accumulating else 1
        if self._has_kept_state():
            self._built_for = None
        elif self._built_for is not None:
            self.steps.use_batch_size(batch_size)
            self.steps.accumulation = self._trial[1]
        super().prepare(batch_size, dtype, accumulating)
        self._as_built = state.summary(self.steps.model)

    def drop_model(self) -> None:
        if hasattr(self, "steps"):
            self.steps.close()
        super().drop_model()

    def _take_steps(self, done: int, count: int) -> None:
        if isinstance(self.steps, PausedTraining):
            self.steps.take_steps(self._batch, done, count)
        else:
            super()._take_steps(done, count)

    def _seconds_owed(self, done: int, timed: Callable[[Callable[[], object]], float]) -> float:
        if isinstance(self.steps, PausedTraining):
            return self.steps.seconds_owed(done)
        return super()._seconds_owed(done, timed)

    def _context(self, precision: Precision) -> Context:
        return Context(self.job, self.project, self.device, precision, *self._trial)

    def _has_kept_state(self) -> bool:
        return self._built_for is not None and state.summary(self.steps.model) != self._as_built

    def _new_steps(self, model: Any, precision: Precision) -> TorchSteps:
        steps = super()._new_steps(model, precision)
        is_plain = isinstance(self.batches, SyntheticData) and not self._has_chosen_targets
        if is_plain and isinstance(steps, Training):
            self._choose_targets(steps)
        self._as_built = state.summary(steps.model)
        return steps

    def _choose_targets(self, steps: Training) -> None:
        """On the smallest batch, so that every probe of the job chooses alike."""
        found = targets.candidates(self.job, steps.model, steps.takes_targets)
        size = few_samples(self.job, 2)
        fitting = (
            d for d in found if len(found) == 1 or steps.accepts(self.to_device(d.typical(size)))
        )
        self.batches = next(fitting, self.batches)
        self._has_chosen_targets = True

    def to_device(self, batch: Any) -> Any:
        place = "cpu" if self.steps.takes_host_batch else self.device.torch_type
        return batches.move(batch, place, self.steps.input_dtype)

    def overlapped_step(self, batch: Any) -> Callable[[], object] | None:
        def step(on_device: Any) -> None:
            self._batch = on_device
            self.compute()
            self.update()

        is_cuda = self.device.torch_type == "cuda" and not self.steps.takes_host_batch
        return overlapped(batch, self.steps.input_dtype, step) if is_cuda else None

    def flops_per_sample(self) -> float | None:
        # Padding depends on the batch's size; otherwise a few samples cost what many do, each.
        few = min(self._size, few_samples(self.job, 4))
        size = self._size if self.data.varies or self._has_kept_state() else few
        flops = samples = 0
        self.steps.use_batch_size(size)
        for batch in self._representative(size):
            with self.steps.uncompiled():
                flops += self.steps.flops(self.to_device(batch))
            samples += self.batches.drawn or size
        self.steps.use_batch_size(self._size)
        return flops / samples or None

    def _representative(self, size: int) -> Iterator[Any]:
        """As few batches as have the mean size of all."""
        if not self.batches.varies:
            yield self.batches.typical(size)
            return
        drawn: list[Any] = []
        spread = Spread(self.batches, size, self._worst_values, self._worst_seconds)
        for _ in spread.block(1, drawn.append):
            yield drawn.pop()

    def output_bytes(self) -> int:
        return 0 if self.device.torch_type == "cpu" else super().output_bytes()

    def export(self) -> Exported:
        return export(self.steps.model, self._batch)

    def describe(self) -> ModelInfo:
        model, batch, own = self.steps.model, self._batch, self.steps.factory_dtype
        weights = [p for p in model.parameters() if not torch.nn.parameter.is_lazy(p)]
        is_cast = self.steps.precision.weights == "float32" and own != torch.float32
        return self._model_info(
            weights,
            [weight for weight in weights if weight.requires_grad],
            model.modules(),
            batch[0] if isinstance(batch, list | tuple) and len(batch) == 2 else batch,
            cast_from=str(own) if is_cast else None,
            own_dtype=name_of(own),
            step=self.steps.called(batch) or None,
        )

    def _learner(self) -> TorchLearner:
        return TorchLearner(self)

    def _build(self, precision: Precision) -> Any:
        return self.source.build(torch_dtype(precision.weights))

    def _build_key(self, precision: Precision) -> object:
        return precision.weights or precision.name

    def _compiles(self) -> bool:
        return self.job["compile"]

    def _tensors(self, value: Any) -> list[Any]:
        return [tensor.detach() for tensor in batches.tensors(value)]

    def _to_host(self, value: Any) -> object:
        return batches.move(value, "cpu")
