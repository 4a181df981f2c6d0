"""Losses for a model's output, each with the code that computes it."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.nn import functional

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.steps import needs_targets
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure, refusal

AGAINST_ZERO = "outputs against zero"
_ALIKE = "{target}.to({output}.dtype).view_as({output})"


class Term(NamedTuple):
    """One part of a loss. In `code`, `{output}` and `{target}` stand for those two fields."""

    value: torch.Tensor
    name: str
    code: str
    output: Any
    target: Any = None


def own_terms(output: Any, was_given_targets: bool) -> list[Term]:
    """The loss that the model returned, if it did."""
    name = "the model's own"
    loss = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(loss, torch.Tensor):
        return [Term(loss.mean(), name, "{output}.mean()", loss)]
    found = list(batches.tensors(output))
    scalars = [tensor for tensor in found if tensor.ndim == 0 and tensor.requires_grad]
    # A scalar after the output of a model that saw no targets is only an auxiliary term.
    if scalars and (was_given_targets or scalars[0] is found[0]):
        return [Term(scalar, name, "{output}", scalar) for scalar in scalars]
    return []


def built_in_terms(output: Any, targets: Any, kind: str) -> list[Term]:
    """Every head is trained, or its backward pass and optimizer state would go unmeasured."""
    found, target = _heads(output), next(batches.tensors(targets), None)
    if target is None and kind == "cross_entropy":
        raise needs_targets()
    return [
        _compare(head, target if head.shape == found[0].shape else None, kind) for head in found
    ]


class Criterion:
    """The user's function or module of `(output, targets)`."""

    def __init__(self, function: Any) -> None:
        self._original = self._function = function
        self._placed: object = None
        self._name = getattr(function, "__name__", type(function).__name__)
        self._is_torchs = str(function.__module__).startswith("torch.")

    def terms(self, output: Any, targets: Any) -> list[Term]:
        if targets is None:
            raise needs_targets(self._name)
        head = _heads(output)[0]
        self._place(head)
        given, code = (output, targets), "{output}, {target}"
        if self._is_torchs:
            # Loops reshape for PyTorch's own losses, which take one tensor each.
            output, targets = head, next(batches.tensors(targets))
            given = output, targets
            if any(word in self._name.lower().replace("_", "") for word in ("crossentropy", "nll")):
                if "binary" not in self._name:
                    given, code = _by_class(head, targets)
            elif targets.numel() == head.numel() and "Margin" not in self._name:
                given, code = (head, targets.to(head.dtype).view_as(head)), f"{{output}}, {_ALIKE}"
        loss, code = self._function(*given), f"criterion({code})"
        if isinstance(loss, torch.Tensor) and loss.ndim:
            loss, code = loss.mean(), f"{code}.mean()"
        return [Term(loss, self._name, code, output, targets)]

    def _place(self, head: torch.Tensor) -> None:
        """Class weights must be where the output is, and outside autocast of its type."""
        dtype = None if torch.is_autocast_enabled(head.device.type) else head.dtype
        if isinstance(self._original, torch.nn.Module) and self._placed != (head.device, dtype):
            self._function = copy.deepcopy(self._original).to(head.device, dtype)
            self._placed = head.device, dtype


def _heads(output: Any) -> list[torch.Tensor]:
    if found := [tensor for tensor in batches.tensors(output) if tensor.is_floating_point()]:
        return found
    raise _no_loss(f"from the model's output ({type(output).__name__})")


def _compare(output: torch.Tensor, target: torch.Tensor | None, kind: str) -> Term:
    if target is not None:
        has_classes = kind == "auto" and not target.is_floating_point()
        if kind != "cross_entropy" and target.numel() == output.numel():
            name = "binary_cross_entropy_with_logits" if has_classes else "mse_loss"
            loss = getattr(functional, name)(output, target.to(output.dtype).view_as(output))
            return Term(loss, name, f"F.{name}({{output}}, {_ALIKE})", output, target)
        if has_classes or kind == "cross_entropy":
            return _cross_entropy(output, target)
    return Term(output.square().mean(), AGAINST_ZERO, "{output}.square().mean()", output)


def _cross_entropy(output: torch.Tensor, target: torch.Tensor) -> Term:
    try:
        given, code = _by_class(output, target)
        loss = functional.cross_entropy(*given)
    except (IndexError, RuntimeError, ValueError) as error:
        if classify(error).status != "error":
            raise
        shapes = f"outputs {list(output.shape)} and targets {list(target.shape)}"
        failure = _no_loss(f"from {shapes} ({error})")
        # A squeeze() in the model spoils the shapes of a batch of one only.
        failure.code = failure.code if len(target) > 1 else None
        raise failure from None
    return Term(loss, "cross_entropy", f"F.cross_entropy({code})", output, target)


def _by_class(logits: torch.Tensor, target: torch.Tensor) -> tuple[tuple[Any, Any], str]:
    """The arguments of a cross-entropy, and their code. Sequences have their classes last, images
    have them second."""
    if target.is_floating_point() or (logits.ndim, target.ndim) == (2, 1):
        if target.is_floating_point() or target.dtype == torch.int64:
            return (logits, target), "{output}, {target}"
        return (logits, target.long()), "{output}, {target}.long()"
    rows, flat = logits.flatten(0, -2), "{output}.flatten(0, -2), "
    if target.ndim == 1 and logits.ndim == 3:
        if len(target) != len(logits):  # time comes first
            return (rows, target.repeat(len(logits))), flat + "{target}.repeat(len({output}))"
        code = flat + "{target}.repeat_interleave({output}.shape[1])"
        return (rows, target.repeat_interleave(logits.shape[1])), code
    if target.ndim == 1:
        ones = [1] * (logits.ndim - 2)
        code = f"{{output}}, {{target}}.view({[-1, *ones]}).expand(-1, *{{output}}.shape[2:])"
        return (logits, target.view(-1, *ones).expand(-1, *logits.shape[2:])), code
    if target.shape != logits.shape[:-1]:
        if target.shape[1:] == logits.shape[2:]:
            return (logits, target.long()), "{output}, {target}.long()"
        if target.shape[1:] == (1, *logits.shape[2:]):
            return (logits, target[:, 0].long()), "{output}, {target}[:, 0].long()"
        if target.shape[1:] == (1,):
            given, code = _by_class(logits, target[:, 0].long())
            return given, code.replace("{target}", "{target}[:, 0].long()")
    return (rows, target.flatten().long()), flat + "{target}.flatten().long()"


def _no_loss(source: str) -> Failure:
    fix = "set `loss: python:FILE:FN` with FN(model, batch)"
    return refusal("bad_loss", f"no loss can be made {source}; {fix}")
