"""The steps that a plain PyTorch loop runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from batchfit_probe.backends import steps
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.calling import Caller
from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.precision import (
    autocast,
    cast,
    switches,
    torch_dtype,
    verified,
)
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import refusal

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
# The process-wide switches that the current precision holds.
_SWITCHES = contextlib.ExitStack()


class TorchSteps(steps.Steps):
    """What every kind of step needs in PyTorch: compiling, and proof that autocast took effect."""

    model: torch.nn.Module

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
        model.to(self.device.torch_type).train(self.trains)
        self._use(model)
        self.is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())
        self._verified: set[Precision] = set()

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        super().begin(precision, accumulating, shapes_vary)
        self.use_precision(precision)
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

    def _compute_and_verify(self, batch: Any) -> bool:
        """Whether the step was watched, as the first in each mixed precision is. Watching would
        break up a compiled graph, so that waits for the numerics check."""
        precision = self.precision
        watches = precision.is_mixed and not (precision in self._verified or self._job["compile"])
        with verified(precision, self.is_scripted) if watches else contextlib.nullcontext():
            self.compute(batch)
        self._verified.add(precision)
        return watches

    def _compile(self, compiler: Callable[[Any], Any]) -> None:
        self._use(compiler(self.model))

    def _use(self, runner: Any) -> None:
        # The model, or its compiled wrapper.
        self._runner = runner
        self._caller = Caller(runner, self._job["loss"])


class Inference(TorchSteps):
    """One forward pass."""

    mode = "infer"

    def warm_up(self, batch: Any) -> bool:
        # Watching turns off fused paths, so those are not warm yet.
        return not self._compute_and_verify(batch)

    def compute(self, batch: Any) -> None:
        # TorchScript's autocast cannot take inference tensors.
        without_gradients = torch.no_grad() if self.is_scripted else torch.inference_mode()
        with without_gradients, autocast(self.precision, self.device.torch_type):
            self.result = self._caller.output(batch)

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        self.result = None
        self.compute(batch)
        return self.latest()


class Training(TorchSteps):
    """A forward pass, a loss, a backward pass and the optimizers' step."""

    mode, trains = "train", True
    # How often an optimizer has really stepped; a gradient scaler skips some steps.
    updates = 0
    # Whether old gradients live through the forward pass, which needs more memory.
    clears_late = False

    def __init__(self, model: torch.nn.Module, context: steps.Context) -> None:
        super().__init__(model, context)
        self._optimizers = self._make_optimizers()
        scaler = partial(torch.amp.GradScaler, self.device.torch_type)
        self._scalers = {on: scaler(enabled=on) for on in (False, True)}
        self._gradients_spent = self._gradients_unchecked = False
        self._unstepped = set(map(id, self._optimizers))
        self._stepped: set[int] = set()
        # The others make their state once, when they are constructed.
        self._lazy = [optimizer for optimizer in self._optimizers if not optimizer.state]
        for optimizer in self._optimizers:
            optimizer.register_step_post_hook(self._count_update)

    @property
    def _scaler(self) -> torch.amp.GradScaler:
        return self._scalers[self.precision.scales_loss]

    def warm_up(self, batch: Any) -> bool:
        had_state, updates = self._has_state(), self.updates
        # Memory is measured in the order that needs more, so that the answer holds for both.
        usual_order, self.clears_late = self.clears_late, True
        self._compute_and_verify(batch)
        self.clears_late = usual_order
        if self.accumulating:
            self.compute(batch)
        self.update()
        if self.precision.scales_loss:
            return had_state and self.updates > updates
        self._gradients_unchecked = True
        return had_state

    def compute(self, batch: Any) -> None:
        if self._gradients_spent and not self.clears_late:
            self._clear_gradients()
        with autocast(self.precision, self.device.torch_type):
            loss = self._loss(batch)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            raise steps.not_a_scalar(loss)
        if self._gradients_spent:
            self._clear_gradients()
        self._scaler.scale(loss).backward()
        self.result = loss.detach()

    def update(self) -> None:
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self._gradients_spent = True

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        outputs: list[Any] = []
        self.model.zero_grad()
        self._gradients_spent = True
        self._scalers[True] = torch.amp.GradScaler(self.device.torch_type, loss_scale)
        with contextlib.ExitStack() as hooks:
            if not self.is_scripted:
                hook = self._runner.register_forward_hook(lambda *call: outputs.append(call[-1]))
                hooks.enter_context(hook)
            self.compute(batch)
        gradients = [g.div_(loss_scale) for g in self._gradients()] if self.repeatable else []
        return {"outputs": outputs, "loss": self.result, "gradients": gradients}

    def latest(self) -> steps.Results:
        """Reading every gradient is slow, so only those of a warm-up step are given."""
        gradients = self._gradients() if self._gradients_unchecked else []
        self._gradients_unchecked = False
        return {"loss": self.result, "gradients": gradients}

    def release(self) -> None:
        """Gradients and optimizer state would pin the allocator's segments of this batch size,
        and the next trial would warm up differently from a new probe's."""
        super().release()
        self.model.zero_grad()
        for optimizer in self._lazy:
            optimizer.state.clear()
        self._gradients_spent = True
        self._unstepped = set(self._stepped or self._unstepped)

    def _has_state(self) -> bool:
        """Whether everything that the first steps allocate for good exists."""
        return not self._unstepped

    def _loss(self, batch: Any) -> Any:
        return self._own_loss(self._runner, batch) if self._own_loss else self._caller.loss(batch)

    def _gradients(self) -> list[torch.Tensor]:
        found = (weight.grad for weight in self.model.parameters())
        return [gradient for gradient in found if gradient is not None and not gradient.is_sparse]

    def _count_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._unstepped.discard(id(optimizer))
        self._stepped.add(id(optimizer))
        self.updates += 1

    def _clear_gradients(self) -> None:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        self._gradients_spent = False

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        name = self._job["optimizer"]
        if not (trainable := [p for p in self.model.parameters() if p.requires_grad]):
            raise steps.nothing_to_train()
        if name in _OPTIMIZERS:
            return [_OPTIMIZERS[name](trainable, lr=steps.LEARNING_RATE)]
        made = self._own_optimizer(trainable)
        made = made if isinstance(made, list | tuple) else [made]
        if optimizers := [item for item in made if isinstance(item, torch.optim.Optimizer)]:
            return optimizers
        raise refusal("bad_optimizer", f"{name} must return a torch.optim.Optimizer")
