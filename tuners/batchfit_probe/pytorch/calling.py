"""How a batch reaches a model, and how a loss comes from its output."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch.nn import functional

from batchfit_probe.messages import refusal
from batchfit_probe.pytorch import batches
from batchfit_probe.pytorch.data import Arguments

_TARGET_NAMES = ("targets", "target", "labels", "label", "y")


class Caller:
    """Matches a batch's structure to the signature of the model's `forward`."""

    def __init__(self, model: torch.nn.Module, loss: str) -> None:
        self._model = model
        self._loss = loss
        # A compiled or adapter model hides its real signature behind *args.
        inner = model.get_base_model() if hasattr(model, "get_base_model") else model  # type: ignore[operator]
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
        if self._loss == "auto" and (own := _own_loss(output)) is not None:
            return own
        # Auxiliary heads (Inception's, a segmentation model's) are trained too.
        heads = _heads(output)
        if not heads:
            raise refusal(
                "bad_loss",
                f"no loss can be made from the model's output ({type(output).__name__}); "
                "set loss: python:FILE:FN with FN(model, batch)",
            )
        losses = [self._compare(head, targets) for head in heads]
        return sum(losses[1:], losses[0])

    def _split(self, batch: Any) -> tuple[list[Any], dict[str, Any], Any]:
        inputs, targets = batch, None
        if isinstance(batch, list | tuple) and 1 <= len(batch) <= 2:
            inputs, targets = (*batch, None)[:2]
            needs_both = self._required == 2 and not self._target_name
            if needs_both and isinstance(inputs, torch.Tensor) and targets is not None:
                inputs, targets = batch, None
        elif isinstance(batch, list | tuple) and (self._target_name or len(batch) > self._required):
            *inputs, targets = batch
        elif isinstance(batch, Mapping):
            key = next((name for name in _TARGET_NAMES if name in batch), None)
            targets = batch.get(key)
            inputs = {name: value for name, value in batch.items() if name != key}
            if not self._takes_keywords(inputs):
                is_lone = len(inputs) == 1 and self._names[:1] != ["batch"]
                inputs = next(iter(inputs.values())) if is_lone else batch
                return [inputs], {}, targets
        return (*self._arguments(inputs), targets)

    def _arguments(self, inputs: Any) -> tuple[list[Any], dict[str, Any]]:
        if isinstance(inputs, Arguments):
            named = {key: value for key, value in inputs.items() if isinstance(key, str)}
            return [value for key, value in inputs.items() if key not in named], named
        if isinstance(inputs, Mapping) and self._takes_keywords(inputs):
            known = self._names if not self._takes_any_keyword else inputs
            return [], {key: value for key, value in inputs.items() if key in known}
        slots = len(self._names) - bool(self._target_name)
        takes_list = self._names[:1] in (["images"], ["tensors"])
        if isinstance(inputs, list | tuple) and 1 < len(inputs) <= slots and not takes_list:
            return list(inputs), {}
        return [inputs], {}

    def _takes_keywords(self, inputs: Mapping[str, Any]) -> bool:
        if not self._names:
            return self._takes_any_keyword
        return any(name in inputs for name in self._names)

    def _compare(self, output: torch.Tensor, targets: Any) -> torch.Tensor:
        target = next(batches.tensors(targets), None)
        has_classes = target is not None and not target.is_floating_point()
        has_logits = output.ndim > 1 and output.shape[1:] != (1,)
        if self._loss == "cross_entropy" or (self._loss == "auto" and has_classes and has_logits):
            if target is None:
                message = "cross_entropy needs targets; set dataset.classes, or use loss: mse"
                raise refusal("bad_loss", message)
            return _cross_entropy(output, target)
        if target is None or target.numel() != output.numel():
            return output.square().mean()
        return functional.mse_loss(output, target.to(output.dtype).view_as(output))


def _own_loss(output: Any) -> torch.Tensor | None:
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, torch.Tensor):
        return loss.mean()
    found = list(batches.tensors(output))
    scalars = [tensor for tensor in found if tensor.ndim == 0 and tensor.requires_grad]
    if not scalars:
        return None
    # A dict of scalars is a detection model's losses; in a tuple, the first scalar is the loss.
    return sum(scalars[1:], scalars[0]) if isinstance(output, Mapping) else scalars[0]


def _heads(output: Any) -> list[torch.Tensor]:
    found = [tensor for tensor in batches.tensors(output) if tensor.is_floating_point()]
    return [tensor for tensor in found if tensor.shape == found[0].shape]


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
