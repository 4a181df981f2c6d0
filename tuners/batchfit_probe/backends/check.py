"""The procedure that checks whether a fast setting also computes the right thing."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import Any

from batchfit_probe.backends.base import ModelWorkload
from batchfit_probe.backends.steps import few_samples
from batchfit_probe.numerics import agreement
from batchfit_probe.numerics.agreement import Sketch, Standard, Tensors
from batchfit_probe.numerics.precision import FP32, Precision
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure, Note

FEW_SAMPLES = 2
_LOSS_SCALES = [2.0**power for power in range(15, -5, -1)]
_RANDOM_LAYERS = re.compile("Drop(out|Path|Block|Connect)|StochasticDepth|GaussianNoise|RReLU")


def is_random(layer: object) -> bool:
    """Whether it draws masks or noise in training, which differ by dtype and device even from one
    seed. Libraries each define their own such classes, so only the name tells."""
    return any(_RANDOM_LAYERS.search(kind.__name__) for kind in type(layer).__mro__)


class NumericsCheck(ABC):
    """A framework supplies the abstract methods. It leaves the model changed."""

    def __init__(self, workload: ModelWorkload[Any]) -> None:
        self._workload = workload
        self._precision: Precision = workload.steps.precision
        self._is_compiled = workload.job["compile"]
        self._notes: list[Note] = []

    @abstractmethod
    def evaluate(self, batch: Any, loss_scale: float) -> Tensors:
        """One step on a batch from host memory, with random layers off; see `Steps.evaluate`."""

    @abstractmethod
    def use_fp32(self, is_exact: bool, on_cpu: bool) -> None:
        """From now on, evaluate the same weights in fp32, uncompiled. `is_exact` also turns off
        TF32, and batch statistics, which on few samples would turn rounding into chaos."""

    def use_uncompiled(self) -> None:  # noqa: B027
        """The reference for options where the weights stay as they are."""

    @abstractmethod
    def disturb(self, rounding: float) -> None:
        """Add noise of this relative size to the weights."""

    def why_not_on_cpu(self) -> str | None:
        return None

    def _draw(self, wanted: int, size: int) -> Any:
        """A batch of about `wanted` samples, within the limits, of a model that runs `size`."""
        return self._workload.batches.typical(self._drawn_size(wanted, size))

    def _drawn_size(self, wanted: int, size: int) -> int:
        workload = self._workload
        return size if workload.steps.keeps_state else min(size, few_samples(workload.job, wanted))

    def run(self, batch: Any, size: int, reference_size: int | None) -> list[Note]:
        """`batch` has `size` samples; see `Workload.check`."""
        precision = self._precision
        sketch = self._finite_sketch(batch, precision)
        workload, options = self._workload, self._workload.options
        if not workload.steps.repeatable:
            self._note_unchecked("the model's own step updates its weights, so cannot be repeated")
        elif reference_size is not None:
            for option in options.each:
                option.check(workload.parts())
            has_fp32 = precision.weights is not None
            standard = options.standard(precision.name, self._is_compiled)
            if standard:
                if reference_size != size:
                    batch = self._draw(reference_size, size)
                    sketch = self._finite_sketch(batch, precision)
                for option in options.each:
                    option.switch_off(workload.parts())
                if has_fp32:
                    self.use_fp32(is_exact=False, on_cpu=False)
                else:
                    self.use_uncompiled()
                self._compare(sketch, batch, standard)
            if has_fp32 and workload.device.kind != "cpu":
                self._compare_with_cpu(self._draw(FEW_SAMPLES, size))
        return self._notes

    def _compare_with_cpu(self, batch: Any) -> None:
        if cause := self.why_not_on_cpu():
            self._note_unchecked(cause)
            return
        try:
            self.use_fp32(is_exact=True, on_cpu=False)
            sketch = self._finite_sketch(batch, FP32)
            self.use_fp32(is_exact=True, on_cpu=True)
            self._compare(sketch, batch, agreement.against_cpu(self._workload.device.kind))
        except Failure:
            raise
        except Exception as error:  # such as an operator that exists on the GPU only
            cause = classify(error).message[:200]
            self._note_unchecked(f"the comparison with the CPU could not run ({cause})")

    def _finite_sketch(self, batch: Any, precision: Precision) -> Sketch:
        """The results for `batch`, after any overflow that loss scaling would ride out."""
        for scale in _LOSS_SCALES if precision.scales_loss else [1.0]:
            results: Tensors = {}  # the last try's would add to this one's memory
            results = self.evaluate(batch, scale)
            if agreement.not_finite(results) != ["gradients"]:
                break
        agreement.require_finite(results, precision.name)
        return _sketch(results)

    def _compare(self, sketch: Sketch, batch: Any, standard: Standard) -> None:
        def disturbed() -> agreement.Errors:
            self.disturb(standard.rounding)
            return agreement.relative_errors(_sketch(self.evaluate(batch, 1.0)), reference)

        reference = _sketch(self.evaluate(batch, 1.0))
        standard.require(agreement.relative_errors(sketch, reference), disturbed)

    def _note_unchecked(self, cause: str) -> None:
        finding = f"Results are finite, but were not fully compared with a reference: {cause}."
        advice = "Compare a short run's loss with fp32 before relying on it."
        self._notes.append(Note("numerics_partial", f"{finding} {advice}"))


def _sketch(results: Tensors) -> Sketch:
    return {name: agreement.thin(found) for name, found in results.items()}
