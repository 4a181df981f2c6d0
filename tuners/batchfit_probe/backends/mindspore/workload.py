"""A MindSpore Cell with its data on one device."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import nn, ops

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.check import NumericsCheck, is_random
from batchfit_probe.backends.mindspore.devices import work_around_numpy_2
from batchfit_probe.backends.mindspore.steps import CellSteps, Inference, Training
from batchfit_probe.data.array_data import read_source, split, synthetic_data
from batchfit_probe.data.structures import flatten, mapped
from batchfit_probe.numerics import arrays
from batchfit_probe.numerics.agreement import Tensors
from batchfit_probe.numerics.precision import FP32, Precision
from batchfit_probe.protocol.messages import ModelInfo, Note


class _CellCheck(NumericsCheck):
    """MindSpore's hooks for the numerics check. The reference is a new model."""

    def run(self, batch: Any, size: int, reference_size: int | None) -> list[Note]:
        weights = self._workload.steps.model.get_parameters()
        self._weights = [weight.float().asnumpy().copy() for weight in weights]
        return super().run(batch, size, reference_size)

    def evaluate(self, batch: Any, loss_scale: float) -> Tensors:
        workload, model = self._workload, self._workload.steps.model
        for weight, values in zip(model.get_parameters(), self._weights, strict=True):
            weight.set_data(ms.Tensor(values).astype(weight.dtype))
        for _, cell in model.cells_and_names():
            if is_random(cell):
                cell.set_train(False)
        return workload.read(workload.steps.evaluate(workload.to_device(batch), loss_scale))

    def use_fp32(self, is_exact: bool, on_cpu: bool) -> None:
        self._workload.rebuild(FP32)
        ms.set_context(mode=ms.PYNATIVE_MODE)

    def disturb(self, rounding: float) -> None:
        self._weights = arrays.disturbed(self._weights, rounding)

    def why_not_on_cpu(self) -> str:
        return "MindSpore keeps a process on one device"


class CellWorkload(ModelWorkload[CellSteps]):
    """Builds the model anew for each precision."""

    model_class = nn.Cell, "a mindspore.nn.Cell"
    step_classes, check_class = (Training, Inference), _CellCheck
    read_source, synthetic_data = staticmethod(read_source), staticmethod(synthetic_data)

    def __init__(self, *arguments: Any) -> None:
        work_around_numpy_2()
        super().__init__(*arguments)

    def seed(self, seed: int) -> None:
        ms.set_seed(seed)

    def prepare(self, batch_size: int, dtype: str, accumulating: bool) -> None:
        if self._built_for is not None and self._has_kept_state():
            self._built_for = None
        super().prepare(batch_size, dtype, accumulating)

    def _new_steps(self, model: Any, precision: Precision) -> CellSteps:
        steps = super()._new_steps(model, precision)
        self._as_built = _held_tensors(steps.model)
        return steps

    def _has_kept_state(self) -> bool:
        return _held_tensors(self.steps.model) != self._as_built

    def to_device(self, batch: Any) -> Any:
        whole = mapped(batch, lambda part: ms.Tensor(part) if hasattr(part, "shape") else part)
        return whole, split(whole)

    def describe(self) -> ModelInfo:
        model = self.steps.model
        return self._model_info(
            filter(ops.is_floating_point, model.get_parameters()),
            model.trainable_params(),
            (cell for _, cell in model.cells_and_names()),
            split(self._host_batch)[:2],
            step=self.steps.called(self._batch),
        )

    def _tensors(self, value: Any) -> list[Any]:
        return [part.float().asnumpy() for part in flatten(value) if isinstance(part, ms.Tensor)]


def _held_tensors(model: Any) -> list[int]:
    """Those besides its parameters, such as a hidden state."""
    held = [list(vars(cell).values()) for _, cell in model.cells_and_names()]
    tensors = (part for part in flatten(held) if isinstance(part, ms.Tensor))
    return [id(tensor) for tensor in tensors if not isinstance(tensor, ms.Parameter)]
