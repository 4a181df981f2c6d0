"""How a batch reaches a model, and how a loss comes from its output."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.data import Arguments
from batchfit_probe.backends.steps import needs_targets
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure, refusal

_TARGET_NAMES = ("targets", "target", "labels", "label", "y")


class Caller:
    """Matches a batch's structure to the signature of the model's `forward`."""

    def __init__(self, model: torch.nn.Module, loss: str) -> None:
        self._model = model
        self._loss = loss
        # A compiled or adapter model hides its real signature behind *args.
        inner: Any = getattr(model, "_orig_mod", model)
        inner = inner.get_base_model() if hasattr(inner, "get_base_model") else inner
        try:
            parameters = list(inspect.signature(inner.forward).parameters.values())
        except ValueError:
            parameters = []
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        self._names = [p.name for p in named]
        self._required = sum(p.default is p.empty for p in named)
        self._takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._target_name = next((n for n in self._names[1:] if n in _TARGET_NAMES), None)

    def output(self, batch: Any) -> Any:
        args, kwargs, targets = self._split(batch)
        if self._target_name in self._names[: self._required] and targets is not None:
            kwargs[self._target_name] = targets
        return self._model(*args, **kwargs)

    def loss(self, batch: Any) -> torch.Tensor:
        args, kwargs, targets = self._split(batch)
        if self._target_name and targets is not None:
            kwargs[self._target_name] = targets
        output = self._model(*args, **kwargs)
        if self._loss == "auto":
            own = _own_loss(output, was_given_targets=self._target_name in kwargs)
            if own is not None:
                return own
        found = [tensor for tensor in batches.tensors(output) if tensor.is_floating_point()]
        if not found:
            raise _no_loss(f"from the model's output ({type(output).__name__})")
        # Every head is trained, or its backward pass and optimizer state would go unmeasured.
        losses = [
            self._compare(
                tensor, targets if tensor.shape == found[0].shape else None, tensor is found[0]
            )
            for tensor in found
        ]
        return sum(losses[1:], losses[0])

    def _split(self, batch: Any) -> tuple[list[Any], dict[str, Any], Any]:
        inputs, targets = batch, None
        if isinstance(batch, list | tuple) and 1 <= len(batch) <= 2:
            inputs, targets = (*batch, None)[:2]
            needs_both = self._required == 2 and not self._target_name
            if needs_both and isinstance(inputs, torch.Tensor) and targets is not None:
                inputs, targets = batch, None
        elif isinstance(batch, list | tuple):
            # Whatever follows the target, such as an index, is not for the model.
            count = min(len(batch) - 1, self._slots(True)) if self._names else len(batch) - 1
            if self._target_name or len(batch) > self._required:
                inputs, targets = batch[:count] if count > 1 else batch[0], batch[count]
        elif isinstance(batch, Mapping):
            key = next((name for name in _TARGET_NAMES if name in batch), None)
            targets = batch.get(key)
            inputs = {name: value for name, value in batch.items() if name != key}
            if not self._takes_keywords(inputs):
                is_lone = len(inputs) == 1 and self._names[:1] != ["batch"]
                inputs = next(iter(inputs.values())) if is_lone else batch
                return [inputs], {}, targets
        return (*self._arguments(inputs, targets is not None), targets)

    def _slots(self, has_targets: bool) -> int:
        """How many parameters can take inputs."""
        return len(self._names) - (has_targets and self._target_name is not None)

    def _arguments(self, inputs: Any, has_targets: bool) -> tuple[list[Any], dict[str, Any]]:
        if isinstance(inputs, Arguments):
            named = {key: value for key, value in inputs.items() if isinstance(key, str)}
            return [value for key, value in inputs.items() if key not in named], named
        if isinstance(inputs, Mapping) and self._takes_keywords(inputs):
            known = self._names if not self._takes_any_keyword else inputs
            return [], {key: value for key, value in inputs.items() if key in known}
        slots = self._slots(has_targets)
        takes_list = self._names[:1] in (["images"], ["tensors"])
        if isinstance(inputs, list | tuple) and 1 < len(inputs) <= slots and not takes_list:
            return list(inputs), {}
        return [inputs], {}

    def _takes_keywords(self, inputs: Mapping[str, Any]) -> bool:
        if not self._names:
            return self._takes_any_keyword
        return any(name in inputs for name in self._names)

    def _compare(self, output: torch.Tensor, targets: Any, is_main: bool) -> torch.Tensor:
        target = next(batches.tensors(targets), None)
        if target is None and is_main and self._loss == "cross_entropy":
            raise needs_targets()
        if target is None:
            return output.square().mean()
        has_classes = self._loss == "auto" and not target.is_floating_point()
        if self._loss != "cross_entropy" and target.numel() == output.numel():
            loss = (
                functional.binary_cross_entropy_with_logits if has_classes else functional.mse_loss
            )
            return loss(output, target.to(output.dtype).view_as(output))
        if not has_classes and self._loss != "cross_entropy":
            return output.square().mean()
        try:
            return _cross_entropy(output, target)
        except (IndexError, RuntimeError, ValueError) as error:
            if classify(error).status != "error":
                raise
            shapes = f"outputs {list(output.shape)} and targets {list(target.shape)}"
            failure = _no_loss(f"from {shapes} ({error})")
            # A squeeze() in the model spoils the shapes of a batch of one only.
            failure.code = failure.code if len(target) > 1 else None
            raise failure from None


def _no_loss(source: str) -> Failure:
    fix = "set loss: python:FILE:FN with FN(model, batch)"
    return refusal("bad_loss", f"no loss can be made {source}; {fix}")


def _own_loss(output: Any, was_given_targets: bool) -> torch.Tensor | None:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, torch.Tensor):
        return loss.mean()
    found = list(batches.tensors(output))
    scalars = [tensor for tensor in found if tensor.ndim == 0 and tensor.requires_grad]
    # A scalar after the output of a model that saw no targets is only an auxiliary term.
    if scalars and (was_given_targets or scalars[0] is found[0]):
        return sum(scalars[1:], scalars[0])
    return None


def _cross_entropy(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    if target.is_floating_point() or (logits.ndim == 2 and target.ndim == 1):
        return functional.cross_entropy(logits, target)
    # Sequences have their classes last, images have them second.
    is_image = target.shape[1:] == logits.shape[2:] if target.ndim > 1 else logits.ndim > 3
    if target.shape == logits.shape[:-1] or not is_image:
        logits = logits.movedim(-1, 1) if logits.ndim > 3 else logits
        if logits.ndim <= 3:
            per_row = target.reshape(len(logits), -1).expand(-1, logits[0, ..., 0].numel())
            return functional.cross_entropy(logits.flatten(0, -2), per_row.flatten().long())
    if target.ndim == 1:
        target = target.view(-1, *[1] * (logits.ndim - 2)).expand(-1, *logits.shape[2:])
    return functional.cross_entropy(logits, target.long())
