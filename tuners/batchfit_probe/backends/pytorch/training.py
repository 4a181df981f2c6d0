"""A training step of a plain PyTorch loop."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from batchfit_probe.backends import audit, steps
from batchfit_probe.backends.pytorch import state
from batchfit_probe.backends.pytorch.calling import ModelCaller
from batchfit_probe.backends.pytorch.precision import autocast, skips_itself
from batchfit_probe.backends.pytorch.steps import TorchSteps
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import refusal

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
# A model may choose its branches at random, or alternate its optimizers.
_STEPS_BEFORE_REFUSING = 8


class Training(TorchSteps):
    """A forward pass, a loss, a backward pass and the optimizers' step."""

    mode, trains = "train", True
    # How often an optimizer has really stepped; a gradient scaler skips some steps.
    updates = 0
    # Whether old gradients live through the forward pass, which needs more memory.
    clears_late = False
    _how_to_train_all = (
        "Pass what reaches them with `loss` or `dataset.batch`, or freeze them with "
        "requires_grad_(False)."
    )

    def __init__(self, model: torch.nn.Module, context: steps.Context) -> None:
        super().__init__(model, context)
        scaler = partial(torch.amp.GradScaler, self.device.torch_type)
        self._scalers = {on: scaler(enabled=on) for on in (False, True)}
        # The ids of the weights that warm-up steps gave a gradient, and that they updated.
        self._with_gradient: set[int] = set()
        self._updated: set[int] = set()
        self._is_auditing = False
        self._gradients_spent = self._gradients_unchecked = False
        self._use_optimizers(self._make_optimizers())

    def _use_optimizers(self, optimizers: list[torch.optim.Optimizer]) -> None:
        self._optimizers = optimizers
        self._unstepped = set(map(id, self._optimizers))
        self._stepped: set[int] = set()
        # The others make their state once, when they are constructed.
        self._lazy = [optimizer for optimizer in self._optimizers if not optimizer.state]
        for optimizer in self._optimizers:
            optimizer.register_step_post_hook(self._count_update)

    @property
    def _scaler(self) -> torch.amp.GradScaler:
        return self._scalers[self.precision.scales_loss]

    @property
    def takes_targets(self) -> bool:
        return bool(self._caller.target_name) and not (self._own_loss or self._criterion)

    def optimizers(self) -> list[Any]:
        return self._optimizers

    def accepts(self, batch: Any) -> bool:
        """Whether the model makes a loss of it. This leaves no trace."""
        try:
            with torch.no_grad(), state.restored(self.model):
                ModelCaller(self.model, self._job["loss"]).loss(batch)
        except Exception as error:
            if classify(error).status != "error":
                raise
            return False
        return True

    def called(self, batch: Any) -> dict[str, Any] | None:
        if not (found := super().called(batch)):
            return None
        stepped = (type(o).__name__ for o in self._optimizers if id(o) in self._stepped)
        weights = [p for p in self.model.parameters() if not is_lazy(p)]
        trained = sum(weight.numel() for weight in weights if id(weight) in self._updated)
        share = trained / max(1, sum(weight.numel() for weight in weights))
        return found | {"optimizer": ", ".join(stepped) or None, "trained_share": share}

    def _called(self, batch: Any) -> dict[str, Any]:
        return self._called_by_own_loss(batch) if self._own_loss else super()._called(batch)

    def _audit(self, batch: Any) -> None:
        caller, fix = self._caller, self._how_to_train_all
        if caller.left_targets_out:
            audit.note_empty_targets(str(caller.target_name))
            fix = f"Its `{caller.target_name}` argument was left empty; set `dataset.classes`."
        audit.judge_training(self._job, self._weights(), bool(self._stepped), fix)
        if caller.against_zero:
            outputs = ", ".join(caller.against_zero[:3])
            self.has_stand_in_loss = True
            audit.note_stand_in_loss(self._job, outputs, bool(caller.record["targets"]))
        if caller.left_out:
            audit.note_left_out(self._job, caller.left_out)

    def _weights(self) -> list[audit.Weight]:
        return [
            audit.Weight(name, p.numel(), id(p) in self._with_gradient, id(p) in self._updated)
            for name, p in self.model.named_parameters()
            if not is_lazy(p) and (p.requires_grad or id(p) in self._with_gradient)
        ]

    def _warm_up(self, batch: Any) -> bool:
        self._is_auditing = True
        is_warm = self._warm_up_step(batch)
        self._is_auditing = False
        self._with_gradient |= {id(p) for p in self.model.parameters() if p.grad is not None}
        waits = (
            self._warm_up_steps < _STEPS_BEFORE_REFUSING and not self._job["model"]["allow_unused"]
        )
        return is_warm and not (waits and audit.is_mostly_unused(self._weights()))

    def _warm_up_step(self, batch: Any) -> bool:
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
        if not loss.requires_grad:
            fix = "check for detach(), no_grad() or a constant, or use `mode: infer`"
            raise refusal("bad_loss", f"the loss depends on no trainable parameter; {fix}")
        self._scaler.scale(loss).backward()
        self.result = loss.detach()

    def update(self) -> None:
        for optimizer in self._optimizers:
            self._scaler.step(optimizer)
        self._scaler.update()
        self._gradients_spent = True

    def train_on(self, batches: Iterable[Any]) -> None:
        """One update, on the mean of these batches' gradients."""
        count = 0
        for batch in batches:
            self.compute(batch)
            count += 1
        if count > 1:
            for weight in self.model.parameters():
                if weight.grad is not None:
                    weight.grad.div_(count)
        self.update()

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        outputs: list[Any] = []
        self.model.zero_grad()
        self._gradients_spent = True
        self._use_loss_scale(loss_scale)
        with contextlib.ExitStack() as hooks:
            if not self.is_scripted:
                hook = self._runner.register_forward_hook(lambda *call: outputs.append(call[-1]))
                hooks.enter_context(hook)
            self.compute(batch)
        gradients = [g.div_(loss_scale) for g in self._gradients()] if self.repeatable else []
        return {"outputs": outputs, "loss": self.result, "gradients": gradients}

    def loss_of(self, batch: Any) -> Any:
        """The step's loss, without the step."""
        with autocast(self.precision, self.device.torch_type):
            return self._loss(batch)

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

    def _use_loss_scale(self, scale: float) -> None:
        self._scalers[True] = torch.amp.GradScaler(self.device.torch_type, scale)

    def _has_state(self) -> bool:
        """Whether everything that the first steps allocate for good exists."""
        return not self._unstepped

    def _loss(self, batch: Any) -> Any:
        if not self._own_loss:
            return self._caller.loss(batch)
        # The batch is used again, and the function may pop its labels.
        is_mutable = isinstance(batch, MutableMapping | list)
        return self._own_loss(self._runner, copy.copy(batch) if is_mutable else batch)

    def _gradients(self) -> list[torch.Tensor]:
        found = (weight.grad for weight in self.model.parameters())
        return [gradient for gradient in found if gradient is not None and not gradient.is_sparse]

    def _count_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self._is_auditing and skips_itself(optimizer):
            return
        self._unstepped.discard(id(optimizer))
        self._stepped.add(id(optimizer))
        self.updates += 1
        if self._is_auditing:
            groups = (group["params"] for group in optimizer.param_groups)
            self._updated |= {id(p) for group in groups for p in group if p.grad is not None}
            self._with_gradient |= self._updated

    def _clear_gradients(self) -> None:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        self._gradients_spent = False

    def _make_optimizers(self) -> list[torch.optim.Optimizer]:
        return self._named_optimizers()

    def _named_optimizers(self) -> list[torch.optim.Optimizer]:
        name = self._job["optimizer"]
        if not (trainable := [p for p in self.model.parameters() if p.requires_grad]):
            raise steps.nothing_to_train()
        if name in _OPTIMIZERS:
            self.has_own_optimizer = False
            return [_OPTIMIZERS[name](trainable, lr=steps.LEARNING_RATE)]
        made = self._own_optimizer(trainable)
        made = made if isinstance(made, list | tuple) else [made]
        if optimizers := [item for item in made if isinstance(item, torch.optim.Optimizer)]:
            return optimizers
        raise refusal("bad_optimizer", f"{name} must return a torch.optim.Optimizer")
