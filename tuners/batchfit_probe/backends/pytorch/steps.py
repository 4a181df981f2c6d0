"""What all of PyTorch's steps share, and the plain forward pass."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

import torch

from batchfit_probe.backends import record, steps
from batchfit_probe.backends.pytorch import batches, state
from batchfit_probe.backends.pytorch.axes import AxisWatch
from batchfit_probe.backends.pytorch.calling import ModelCaller
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.flops import count_flops
from batchfit_probe.backends.pytorch.losses import Criterion
from batchfit_probe.backends.pytorch.precision import (
    autocast,
    cast,
    switches,
    torch_dtype,
    verified,
)
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.project import advice

_Result = TypeVar("_Result")
# The process-wide switches that the current precision holds.
_SWITCHES = contextlib.ExitStack()


class TorchSteps(steps.Steps):
    """What every kind of step needs in PyTorch: compiling, and proof that autocast took effect."""

    model: torch.nn.Module
    # Whether the model's own hooks copy a batch to the device.
    takes_host_batch = False
    keeps_modes = False

    def __init__(self, model: torch.nn.Module, context: steps.Context) -> None:
        super().__init__(model, context)
        assert isinstance(context.device, TorchDevice)
        self.device = context.device
        floating = (p.dtype for p in model.parameters() if p.is_floating_point())
        self.factory_dtype = next(floating, torch.float32)
        if weights := torch_dtype(self.precision.weights):
            cast(model, weights)
        # Batches stay as the user made them unless the weights are not plain fp32.
        is_plain = weights in (None, torch.float32) and self.factory_dtype == torch.float32
        self.input_dtype = None if is_plain else weights or self.factory_dtype
        model.to(self.device.torch_type)
        if not self.keeps_modes:
            state.set_mode(model, self.trains)
        self._use(model)
        self.is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())
        self._verified: set[Precision] = set()
        self._axes: AxisWatch | None = None
        self._warm_up_steps = 0
        self.size_fields = self._find_size_fields()
        self.accumulation = context.accumulation
        self.use_batch_size(context.batch_size)

    def use_batch_size(self, size: int) -> None:
        """That of the batches to come."""
        self.batch_size = size
        self.size_fields.set(size)

    def call(self, work: Callable[[], _Result]) -> _Result:
        """Runs `work` on the thread that takes the steps."""
        return work()

    @contextlib.contextmanager
    def within(self, context: contextlib.AbstractContextManager[_Result]) -> Iterator[_Result]:
        """Enters `context` on that thread, since PyTorch's modes hold for one thread only."""
        with contextlib.ExitStack() as stack:
            entered = self.call(context.__enter__)
            stack.push(lambda *error: self.call(partial(context.__exit__, *error)))
            yield entered

    def flops(self, batch: Any) -> int:
        return count_flops(partial(self.compute, batch))

    def before_evaluating(self, device_type: str) -> None:
        """Each `evaluate` follows this, with the model on that kind of device."""

    def close(self) -> None:
        """The model is about to be dropped."""

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        super().begin(precision, accumulating, shapes_vary)
        self.use_precision(precision)
        self._warm_up_steps = 0
        self._caller.record = {}
        if self._job["compile"]:
            # The compiler must have seen no other batch size.
            torch.compiler.reset()
            self._compile(partial(torch.compile, dynamic=None if shapes_vary else False))

    def use_precision(self, precision: Precision) -> None:
        self.precision = precision
        _SWITCHES.close()
        _SWITCHES.enter_context(switches(precision, self.device.torch_type))

    def uncompiled(self) -> Any:
        if self._job["compile"]:
            return torch.compiler.set_stance("force_eager")
        return contextlib.nullcontext()

    def count_tokens(self, host_batch: Any) -> int | None:
        return batches.count_tokens(host_batch)

    def warm_up(self, batch: Any) -> bool:
        with self._watching_axes(batch):
            is_warm = super().warm_up(batch)
        self._warm_up_steps += 1
        return is_warm

    def called(self, batch: Any) -> dict[str, Any] | None:
        if not self._warm_up_steps:
            return None
        paths = self.size_fields.paths
        return self._called(batch) | ({"batch_size_fields": paths} if paths else {})

    def _find_size_fields(self) -> SizeFields:
        return SizeFields({})

    def _called(self, batch: Any) -> dict[str, Any]:
        return self._caller.record

    def _how_to_call(self, batch: Any) -> str:
        if self._own_loss:
            return f"Your loss function got {record.shown(batch)}; check that it runs on that."
        return self._caller.how_to_call(batch, self.trains)

    def _next_step(self, message: str, batch: Any) -> str:
        fix = advice.for_batch(message, self._job)
        if not fix or self._caller.has_several_ways(batch):
            return self._how_to_call(batch)
        if self.trains and self._job["dataset"]["source"] and not self._own_loss:
            # The data may be right, and the user's loop reshape it before the call.
            return f"{fix} {self._how_to_call(batch)}"
        return f"The batch is {record.shown(batch)}. {fix}"

    def _watching_axes(self, batch: Any) -> contextlib.AbstractContextManager[None]:
        if self._warm_up_steps:
            return contextlib.nullcontext()
        is_synthetic = not (self._job["dataset"]["source"] or self._job["dataset"]["batch"])
        self._axes = self._axes or AxisWatch(self.model, is_synthetic)
        watching = self._axes.watching(batch, self.batch_size)
        if not self._job["compile"]:
            return watching
        # Hooks would become part of the compiled graph, so they see a pass of their own.
        if self._axes.layers:
            errors = contextlib.suppress(Exception)  # the step itself will say what is wrong
            with watching, self.uncompiled(), torch.no_grad(), state.restored(self.model), errors:
                ModelCaller(self.model, "auto").output(batch)
        return contextlib.nullcontext()

    def _compute_and_verify(self, batch: Any) -> bool:
        """Whether the step was watched, as the first in each mixed precision is. Watching would
        break up a compiled graph, so that waits for the numerics check."""
        precision = self.precision
        watches = precision.is_mixed and not (precision in self._verified or self._job["compile"])
        with contextlib.ExitStack() as watching:
            if watches:
                watching.enter_context(self.within(verified(precision, self.is_scripted)))
            self.compute(batch)
        self._verified.add(precision)
        return watches

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        self._use(compiler(self.model))

    def _use(self, runner: Any) -> None:
        # The model, or its compiled wrapper.
        self._runner = runner
        self._caller = ModelCaller(
            runner, self._job["loss"], self._criterion and Criterion(self._criterion)
        )


class Inference(TorchSteps):
    """One forward pass."""

    mode = "infer"

    def _warm_up(self, batch: Any) -> bool:
        # Watching turns off fused paths, so those are not warm yet.
        return not self._compute_and_verify(batch)

    def compute(self, batch: Any) -> None:
        # TorchScript's autocast cannot take inference tensors.
        without_gradients = torch.no_grad() if self.is_scripted else torch.inference_mode()
        with without_gradients, autocast(self.precision, self.device.torch_type):
            self.result = self._output(batch)

    def _output(self, batch: Any) -> Any:
        return self._caller.output(batch)

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        self.result = None
        self.compute(batch)
        return self.latest()
