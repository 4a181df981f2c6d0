"""The steps that a plain MindSpore loop runs. A batch is `(whole, (inputs, named, targets))`."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import nn, ops

from batchfit_probe.backends import audit, record, steps
from batchfit_probe.data.structures import mapped
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.messages import refusal

# Small enough that fp16 gradients do not overflow, so every step reaches the optimizer.
_LOSS_SCALE = 128.0


class _Loss(nn.Cell):  # type: ignore[misc]
    """A batch's loss, times the loss scale."""

    def __init__(self, model: Any, name: str, own: Any, criterion: Any) -> None:
        super().__init__(auto_prefix=False)
        self.model, self.kind, self.own, self.criterion = model, name, own, criterion

    def construct(self, batch: Any, scale: Any) -> Any:
        if self.own is not None:
            return self.own(self.model, batch) * scale
        inputs, named, targets = batch
        output = self.model(*inputs, **named)
        output = tuple(output.values()) if isinstance(output, dict) else output
        output = output[0] if isinstance(output, (tuple, list)) else output
        return self.compare(output.astype(ms.float32), targets) * scale

    def compare(self, output: Any, targets: Any) -> Any:
        if self.criterion is not None:
            # MindSpore's own losses take no other integers.
            targets = targets if ops.is_floating_point(targets) else targets.astype(ms.int32)
            return self.criterion(output, targets).mean()
        if targets is None:
            return output.square().mean()
        is_float = ops.is_floating_point(targets)
        if self.kind == "mse" or (self.kind == "auto" and is_float):
            return ops.mse_loss(output, targets.astype(ms.float32).reshape(output.shape))
        if output.shape[-1] == 1:
            targets = targets.astype(ms.float32).reshape(output.shape)
            return (ops.softplus(output) - output * targets).mean()
        if is_float:
            return -(ops.log_softmax(output) * targets.astype(ms.float32)).sum(-1).mean()
        if output.ndim > 2 and output.shape[:-1] != targets.shape:  # a class for each pixel
            output = ops.moveaxis(output, 1, -1)
        logits = output.reshape(-1, output.shape[-1])
        return ops.cross_entropy(logits, targets.astype(ms.int32).reshape(-1))


class _Gradients(nn.Cell):  # type: ignore[misc]
    """A batch's loss and its gradients, both unscaled."""

    def __init__(self, loss: _Loss, optimizer: Any, is_scaled: bool) -> None:
        super().__init__(auto_prefix=False)
        self.loss, self.optimizer, self.is_scaled = loss, optimizer, is_scaled
        self.differentiate = ms.value_and_grad(loss, None, optimizer.parameters)

    def construct(self, batch: Any, scale: Any) -> Any:
        loss, gradients = self.differentiate(batch, scale)
        if self.is_scaled:
            gradients = tuple([gradient / scale for gradient in gradients])
        return loss / scale, gradients


class _Step(_Gradients):
    """The same, with the optimizer's step in one graph."""

    def construct(self, batch: Any, scale: Any) -> Any:
        loss, gradients = super().construct(batch, scale)
        self.optimizer(gradients)
        return loss, None


class CellSteps(steps.Steps):
    """What every kind of step needs in MindSpore."""

    def __init__(self, model: Any, context: steps.Context) -> None:
        super().__init__(_in_precision(model, context.precision), context)
        # In a model that is already in this mode, a part in the other was put there on purpose.
        cells = (cell for _, cell in self.model.cells_and_names())
        chosen = [cell for cell in cells if cell.training != self.model.training == self.trains]
        self.model.set_train(self.trains)
        for cell in chosen:
            cell.set_train(not self.trains)
        # Only now, since the user's code often sets a mode too.
        ms.set_context(mode=ms.GRAPH_MODE if self._job["compile"] else ms.PYNATIVE_MODE)

    def called(self, batch: Any) -> dict[str, Any] | None:
        if self._own_loss:
            return self._called_by_own_loss(batch[0]) | {"loss_code": None}
        return record.of_call("construct", batch[0], *batch[1])

    def _next_step(self, message: str, batch: Any) -> str:
        return super()._next_step(message, batch[0])

    def _outputs(self, batch: Any) -> Any:
        inputs, named, _ = batch[1]
        return self.model(*inputs, **named)


class Inference(CellSteps):
    """One forward pass."""

    mode = "infer"

    def compute(self, batch: Any) -> None:
        self.result = self._outputs(batch)

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        return {"outputs": self._outputs(batch)}


class Training(CellSteps):
    """A forward pass, a loss, its gradients and the optimizer's step."""

    mode, trains = "train", True
    _sums: Any = None

    def __init__(self, model: Any, context: steps.Context) -> None:
        super().__init__(model, context)
        loss = _Loss(self.model, self._job["loss"], self._own_loss, self._criterion)
        self._weights: list[audit.Weight] = []
        parts = loss, self._optimizer(), self.precision.scales_loss
        self._step, self._gradients = _Step(*parts), _Gradients(*parts)
        self._scale = _LOSS_SCALE if self.precision.scales_loss else 1

    def compute(self, batch: Any) -> None:
        step = self._gradients if self.accumulating else self._step
        self.result, gradients = step(self._for_loss(batch), self._scale)
        if self.result.size != 1:
            raise steps.not_a_scalar(self.result)
        if self.accumulating:
            self._sums = tuple(map(ops.add, self._sums, gradients)) if self._sums else gradients

    def called(self, batch: Any) -> dict[str, Any] | None:
        loss, targets = self._job["loss"].rpartition(":")[2], batch[1][2]
        if targets is None and not self._own_loss:
            loss = "outputs against zero"
        elif loss == "auto":
            loss = "mse" if ops.is_floating_point(targets) else "cross_entropy"
        trained = sum(weight.size for weight in self._weights if weight.is_updated)
        total = sum(p.size for p in self.model.get_parameters() if ops.is_floating_point(p))
        optimizer = type(self._step.optimizer).__name__
        found = {"loss": loss, "optimizer": optimizer, "trained_share": trained / total}
        return (super().called(batch) or {}) | found

    def _audit(self, batch: Any) -> None:
        """A weight that takes no part gets zeros here, so it takes a pass that shows them."""
        if not self._weights or audit.is_mostly_unused(self._weights):
            gradients = self._gradients(mapped(self._for_loss(batch), _not_blank), self._scale)[1]
            pairs = zip(self._step.optimizer.parameters, gradients, strict=True)
            moved = {weight.name: bool(part.float().asnumpy().any()) for weight, part in pairs}
            self._weights = [
                audit.Weight(p.name, p.size, moved.get(p.name, True), moved.get(p.name, False))
                for p in self.model.trainable_params()
            ]
        fix = "Only the first output is trained: name a `loss`, or set requires_grad = False."
        audit.judge_training(self._job, self._weights, True, fix)
        if batch[1][2] is None and not self._own_loss:
            self.has_stand_in_loss = True
            audit.note_stand_in_loss(self._job, "the output", has_targets=False)

    def update(self) -> None:
        if self._sums:
            self._step.optimizer(self._sums)
            self._sums = None

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        # As a tensor, a new scale needs no new graph.
        loss, gradients = self._gradients(self._for_loss(batch), ms.Tensor(loss_scale, ms.float32))
        outputs = None if self._own_loss else self._outputs(batch)
        return {"outputs": outputs, "loss": loss, "gradients": gradients}

    def release(self) -> None:
        self.result = self._sums = None

    def _for_loss(self, batch: Any) -> Any:
        whole, parts = batch
        if parts[2] is None and (self._job["loss"] == "cross_entropy" or self._criterion):
            raise steps.needs_targets(self._job["loss"].rpartition(":")[2])
        return whole if self._own_loss else parts

    def _optimizer(self) -> Any:
        name, trainable = self._job["optimizer"], self.model.trainable_params()
        if not trainable:
            raise steps.nothing_to_train()
        if ":" not in name:
            kind = {"adamw": nn.AdamWeightDecay, "adam": nn.Adam, "sgd": nn.SGD}[name]
            return kind(trainable, steps.LEARNING_RATE, *([0.9] if name == "sgd" else []))
        if not isinstance(made := self._own_optimizer(trainable), nn.Optimizer):
            raise refusal("bad_optimizer", f"{name} must return a mindspore.nn.Optimizer")
        return made


def _in_precision(model: Any, precision: Precision) -> Any:
    if not precision.is_half:
        return model
    half = getattr(ms, str(precision.computes_in))
    if precision.is_mixed:
        return ms.amp.auto_mixed_precision(model, "O2", half)
    model.init_parameters_data()
    for weight in filter(ops.is_floating_point, model.get_parameters()):
        weight.set_dtype(half)
    return model.to_float(half)


def _not_blank(part: Any) -> Any:
    """An input of zeros would give zeros to a weight that does take part."""
    is_float = isinstance(part, ms.Tensor) and ops.is_floating_point(part)
    return ops.ones_like(part) if is_float and not part.float().asnumpy().any() else part
