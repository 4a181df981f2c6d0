"""How a batch reaches a model, and how a loss comes from its output."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch import losses
from batchfit_probe.backends.pytorch.data import Arguments
from batchfit_probe.data.structures import held
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure

_TARGET_NAMES = ("targets", "target", "labels", "label", "y", "target_ids", "lm_labels", "y_true")
# In a batch these are targets too, unless the model takes them or they only mark padding.
_MAP_NAMES = ("mask", "masks", "seg", "segmentation", "gt", "annotation")
_INPUT_NAMES = ("x", "input", "inputs", "image", "images", "img", "pixel_values", "input_ids")


class ModelCall(NamedTuple):
    """A batch, taken apart."""

    args: list[Any]
    kwargs: dict[str, Any]
    targets: Any


class ModelCaller:
    """Matches a batch's structure to the signature of the model's `forward`. Where there are
    several ways, it keeps the first that the model accepts."""

    def __init__(
        self, model: torch.nn.Module, loss: str, criterion: losses.Criterion | None = None
    ) -> None:
        self._model, self._loss, self._criterion = model, loss, criterion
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
        self.target_name = next((n for n in self._names[1:] if n in _TARGET_NAMES), None)
        self._choice: int | None = None
        # What the first call showed: its record, and where it may have left work out.
        self.record: dict[str, Any] = {}
        self.left_targets_out = False
        self.against_zero: list[str] = []
        self.left_out: list[str] = []

    def output(self, batch: Any) -> Any:
        call, output = self._run(batch, offers_targets=False)
        self.record = self.record or record.of_call("forward", batch, *call)
        return output

    def loss(self, batch: Any) -> torch.Tensor:
        call, output = self._run(batch, offers_targets=not self._criterion)
        was_given = self.target_name in (*call.kwargs, *self._names[: len(call.args)])
        terms = losses.own_terms(output, was_given) if self._loss == "auto" else []
        if self._criterion:
            terms = self._criterion.terms(output, call.targets)
        if not self.record:
            self.left_targets_out = bool(self.target_name) and not (was_given or terms)
        terms = terms or losses.built_in_terms(output, call.targets, self._loss)
        if not self.record:
            self._record_loss(batch, call, output, terms)
        return sum((term.value for term in terms[1:]), terms[0].value)

    def has_several_ways(self, batch: Any) -> bool:
        """Whether an error may come from how the batch was taken apart."""
        if self._choice is not None or isinstance(batch, torch.Tensor):
            return False
        if isinstance(batch, list | tuple):
            given = self._call_by_position(batch).args
            return len(batch) > 2 or any(isinstance(part, list | tuple) for part in given)
        return not self._takes_keywords(_entries(batch))

    def how_to_call(self, batch: Any, trains: bool) -> str:
        """For a call that failed, or that cannot be inferred."""
        names = [n + ("=..." if i >= self._required else "") for i, n in enumerate(self._names[:8])]
        facts = f"The batch is {record.shown(batch)}, and the model takes ({', '.join(names)})."
        if not trains:
            return f"{facts} Make the batch a tuple of those arguments, or a dict by their names."
        values = batch if isinstance(batch, list | tuple) else _entries(batch).values()
        parts = [record.expression(part, batch) for part in values if part is not None]
        count = max(1, self._required)
        inputs, target = ", ".join(parts[:count]) or "batch", [*parts[count:], "..."][0]
        return (
            f"{facts} To call it your way, adapt this and set `loss: python:FILE:loss`\n\n"
            f"    def loss(model, batch):\n        output = model({inputs})\n"
            f"        return torch.nn.functional.cross_entropy(output, {target})"
        )

    def _run(self, batch: Any, offers_targets: bool) -> tuple[ModelCall, Any]:
        passes = offers_targets or self.target_name in self._names[: self._required]
        errors = []
        calls = enumerate(self._calls(batch))
        if self._choice is not None:
            calls = itertools.islice(calls, self._choice, self._choice + 1)  # type: ignore[assignment]
        for index, call in calls:
            if passes and self.target_name and call.targets is not None:
                call.kwargs[self.target_name] = call.targets
            try:
                output = self._model(*call.args, **call.kwargs)
            except Exception as error:
                if self._choice is not None or classify(error).status != "error":
                    raise
                errors.append(error)
            else:
                self._choice = index
                return call, output
        given = {*self._names[: len(call.args)], *call.kwargs}
        missing = [name for name in self._names[: self._required] if name not in given]
        if missing and all("required" in str(error) for error in errors):
            cause = f"nothing in the batch was found for `{'`, `'.join(missing)}`."
            how = self.how_to_call(batch, offers_targets or bool(self._criterion))
            raise Failure("error", f"{cause} {how}", "bad_call")
        raise errors[-1] if _is_named(batch) and "Tensor" in str(errors[0]) else errors[0]

    def _record_loss(
        self, batch: Any, call: ModelCall, output: Any, terms: list[losses.Term]
    ) -> None:
        heads = [record.expression(term.output, output, "output") for term in terms]
        codes = [
            term.code.format(
                output=head, target=record.expression(term.target, batch, name="labels")
            )
            for term, head in zip(terms, heads, strict=True)
        ]
        names = [term.name for term in terms]
        self.against_zero = [
            h for h, n in zip(heads, names, strict=True) if n == losses.AGAINST_ZERO
        ]
        self.left_out = _left_out(batch, [call.args, call.kwargs, [t.target for t in terms]])
        self.record = record.of_call("forward", batch, *call)
        self.record |= {"loss": " + ".join(dict.fromkeys(names)), "loss_code": " + ".join(codes)}

    def _calls(self, batch: Any) -> Iterator[ModelCall]:
        """The likeliest first."""
        if isinstance(batch, Mapping):
            yield from self._calls_by_name(batch, batch)
        elif _is_named(batch):
            entries = _entries(batch)
            entries |= {name: getattr(batch, name) for name in self._names if hasattr(batch, name)}
            yield ModelCall([batch], {}, entries.get(self._target_key(entries) or ""))
            yield from self._calls_by_name(entries, batch)
        else:
            yield (call := self._call_by_position(batch))
            if len(call.args) == 1 and isinstance(call.args[0], Mapping):
                for inner in self._calls_by_name(call.args[0], call.args[0]):
                    yield inner._replace(targets=call.targets)
            if isinstance(batch, list | tuple) and self._required == 1 and batch[-1] is not None:
                yield ModelCall([batch], {}, None)

    def _call_by_position(self, batch: Any) -> ModelCall:
        inputs, targets = batch, None
        if isinstance(batch, list | tuple) and 1 <= len(batch) <= 2:
            inputs, targets = (*batch, None)[:2]
            needs_both = self._required == 2 and not self.target_name
            if needs_both and isinstance(inputs, torch.Tensor) and targets is not None:
                inputs, targets = batch, None
        elif isinstance(batch, list | tuple):
            # Whatever follows the target, such as an index, is not for the model.
            count = min(len(batch) - 1, self._slots(True)) if self._names else len(batch) - 1
            if self.target_name or len(batch) > self._required:
                inputs, targets = batch[:count] if count > 1 else batch[0], batch[count]
        return ModelCall(*self._arguments(inputs, targets is not None), targets)

    def _calls_by_name(self, entries: Mapping[str, Any], batch: Any) -> Iterator[ModelCall]:
        key = self._target_key(entries)
        targets = entries[key] if key else None
        inputs = {name: value for name, value in entries.items() if name != key}
        if self._takes_keywords(inputs):
            yield ModelCall(*self._arguments(inputs, targets is not None), targets)
        elif len(inputs) == 1 and self._names[:1] != ["batch"] and key not in _MAP_NAMES:
            yield ModelCall([*inputs.values()], {}, targets)
        yield ModelCall([batch], {}, targets)
        tensors = [name for name, value in inputs.items() if isinstance(value, torch.Tensor)]
        chosen = tensors if len(tensors) == 1 else [n for n in tensors if n in _INPUT_NAMES]
        if len(chosen) == 1 and self._required <= 1 + bool(self.target_name):
            yield ModelCall([inputs[chosen[0]]], {}, targets)

    def _target_key(self, entries: Mapping[str, Any]) -> str | None:
        maps = (
            name
            for name in _MAP_NAMES
            if getattr(entries.get(name), "ndim", 0) > 2 and name not in self._names
        )
        usual = (name for name in _TARGET_NAMES if name in entries)
        return next(usual, None) or (None if self._takes_any_keyword else next(maps, None))

    def _slots(self, has_targets: bool) -> int:
        """How many parameters can take inputs."""
        return len(self._names) - (has_targets and self.target_name is not None)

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


def _left_out(batch: Any, used: Any) -> list[str]:
    """The code of each part that could be another input, which an index or a mask could not."""
    reached = {id(part) for part in held(used)}
    unused = (p for p in held(batch) if isinstance(p, torch.Tensor) and id(p) not in reached)
    codes = (record.expression(p, batch) for p in unused if p.ndim > 1 and p.numel() > p.size(0))
    return [code for code in codes if "mask" not in code]


def _is_named(batch: Any) -> bool:
    return not isinstance(batch, torch.Tensor | list | tuple)


def _entries(batch: Any) -> dict[str, Any]:
    return dict(batch) if isinstance(batch, Mapping) else record.fields_of(batch)
