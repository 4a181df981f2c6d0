"""The step that a real loop runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from batchfit_probe.backends.pytorch.calling import Caller
from batchfit_probe.backends.pytorch.precision import Precision
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal

# The rate does not change a step's cost; a tiny one keeps a repeated batch from being learnt,
# which would slow a CPU down with denormal gradients.
_RATE = 1e-6
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, lr=_RATE),
    "adam": partial(torch.optim.Adam, lr=_RATE),
    "sgd": partial(torch.optim.SGD, lr=_RATE, momentum=0.9),
}


class Inference:
    # The latest output or loss.
    result: Any = None
    # Whether everything that the first steps allocate for good exists.
    has_state = True
    # Whether `compute` leaves the weights alone, so that two runs can be compared.
    repeatable = True
    # How often an optimizer has really stepped; a gradient scaler skips some steps.
    updates = 0
    # Whether old gradients live through the forward pass, which needs more memory.
    clears_late = False
    is_compiled = False

    def __init__(self, model: torch.nn.Module, job: Job, project: Project) -> None:
        self.model = model.eval()
        self._job = job
        self._use(model)
        self.is_scripted = any(isinstance(part, torch.jit.ScriptModule) for part in model.modules())
        # TorchScript's autocast cannot take inference tensors.
        self._without_gradients = torch.no_grad if self.is_scripted else torch.inference_mode

    def compile(self, has_fixed_shapes: bool) -> None:
        """Starts from a compiler that has seen no other batch size."""
        torch.compiler.reset()
        self._use(torch.compile(self.model, dynamic=False if has_fixed_shapes else None))
        self.is_compiled = True

    def uncompiled(self) -> Any:
        if self.is_compiled:
            return torch.compiler.set_stance("force_eager")
        return contextlib.nullcontext()

    def compute(self, batch: Any, precision: Precision) -> None:
        with self._without_gradients(), precision.autocast():
            self.result = self._caller.output(batch)

    def update(self, precision: Precision) -> None:
        """Inference has nothing to update."""

    def forget(self) -> None:
        self.result = None

    def _use(self, runner: Any) -> None:
        # The model, or its compiled wrapper.
        self.runner = runner
        self._caller = Caller(runner, self._job["loss"])


class Training(Inference):
    def __init__(self, model: torch.nn.Module, job: Job, project: Project) -> None:
        super().__init__(model, job, project)
        model.train()
        self._own_loss = project.function(job["loss"]) if ":" in job["loss"] else None
        self._optimizers = self._make_optimizers(job, project)
        self._gradients_spent = False
        self._unstepped = set(map(id, self._optimizers))
        for optimizer in self._optimizers:
            optimizer.register_step_post_hook(self._count_update)

    @property
    def has_state(self) -> bool:  # type: ignore[override]
        return not self._unstepped

    def compute(self, batch: Any, precision: Precision) -> None:
        if self._gradients_spent and not self.clears_late:
            self._clear_gradients()
        with precision.autocast():
            loss = self._loss(batch)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            found = f"shape {list(loss.shape)}" if hasattr(loss, "shape") else type(loss).__name__
            raise refusal("bad_loss", f"the loss must be a scalar tensor, not {found}")
        if self._gradients_spent:
            self._clear_gradients()
        precision.scaler.scale(loss).backward()
        self.result = loss.detach()

    def update(self, precision: Precision) -> None:
        for optimizer in self._optimizers:
            precision.scaler.step(optimizer)
        precision.scaler.update()
        self._gradients_spent = True

    def forget(self) -> None:
        super().forget()
        self._gradients_spent = True

    def _loss(self, batch: Any) -> Any:
        return self._own_loss(self.runner, batch) if self._own_loss else self._caller.loss(batch)

    def _count_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._unstepped.discard(id(optimizer))
        self.updates += 1

    def _clear_gradients(self) -> None:
        for optimizer in self._optimizers:
            optimizer.zero_grad()
        self._gradients_spent = False

    def _make_optimizers(self, job: Job, project: Project) -> list[torch.optim.Optimizer]:
        if job["optimizer"] in _OPTIMIZERS:
            trainable = [p for p in self.model.parameters() if p.requires_grad]
            if not trainable:
                raise refusal("bad_model", "the model has nothing to train; use mode: infer")
            return [_OPTIMIZERS[job["optimizer"]](trainable)]
        made = project.function(job["optimizer"])(self.model)
        made = made if isinstance(made, list | tuple) else [made]
        if optimizers := [item for item in made if isinstance(item, torch.optim.Optimizer)]:
            return optimizers
        raise refusal("bad_optimizer", f"{job['optimizer']} must return a torch.optim.Optimizer")
