"""A step that is one call of a model's `generate`."""

from __future__ import annotations

import contextlib
import copy
import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook

from batchfit_probe.backends import record, steps
from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.generation import prompts, shortcut
from batchfit_probe.backends.pytorch.generation.answers import AnswerWatcher
from batchfit_probe.backends.pytorch.generation.shortcut import CallTime
from batchfit_probe.backends.pytorch.precision import autocast, verified
from batchfit_probe.backends.pytorch.steps import TorchSteps
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal

_USUAL_NEW_TOKENS = 128
_LENGTH_ARGUMENTS = ("max_new_tokens", "max_tokens", "max_gen_len", "num_tokens", "n_tokens")
_OTHER_ENDS = ("max_length", "min_length", "max_time", "stop_strings")
# The model's own settings that the report shows, with the value that goes without saying.
_SHOWN = {"num_beams": 1, "num_return_sequences": 1, "do_sample": False}


class GenerationSteps(TorchSteps):
    """A `generate` of the model's own making, which is always called in full."""

    mode = "generate"
    # Why there is no shortcut; None where there is one.
    why_full: str | None = "the model has a generate of its own"
    # How many sequences come back for each prompt.
    sequences = 1
    # What the steps so far would have taken beyond the time that they did.
    skipped_seconds = 0.0
    _has_encoder = False

    def __init__(self, model: torch.nn.Module, context: steps.Context) -> None:
        if not callable(getattr(model, "generate", None)):
            fix = "use a model that has one, or `mode: infer`"
            raise refusal("bad_model", f"{type(model).__name__} has no generate method; {fix}")
        super().__init__(model, context)
        self._model: Any = model
        self._settings = dict(self._job["model"]["generation"])
        self.new_tokens = self.length_for(model, self._job)
        self._read_model()

    @staticmethod
    def length_for(model: Any, job: Job) -> int:
        own = getattr(getattr(model, "generation_config", None), "max_new_tokens", None)
        return job["dataset"]["new_tokens"] or own or _USUAL_NEW_TOKENS

    def compute(self, batch: Any) -> None:
        with self._running():
            self.result = self._full_call(batch)

    def time_call(self, batch: Any, in_full: bool) -> CallTime:
        with self._running():
            start = self._now()
            self._generate(batch, 1)
            between = self._now()
            self._full_call(batch)
            return CallTime(between - start, self._now() - between)

    def evaluate(self, batch: Any, loss_scale: float) -> steps.Results:
        """The first token's logits, which the last module to finish gives. Tokens cannot be
        compared, since one near tie changes all that follow."""
        latest: list[Any] = []

        def keep(_module: Any, _inputs: Any, output: Any) -> None:
            found = next((t for t in batches.tensors(output) if t.is_floating_point()), None)
            latest[:] = latest if found is None else [found]

        with self._running(), register_module_forward_hook(keep):
            self._generate(batch, 1)
        return {"outputs": latest}

    def count_tokens(self, host_batch: Any) -> int:
        return len(next(batches.tensors(host_batch))) * self.sequences * self.new_tokens

    def _read_model(self) -> None:
        parameters = inspect.signature(self._model.generate).parameters
        self._length_name = next((name for name in _LENGTH_ARGUMENTS if name in parameters), "")
        if not self._length_name:
            fix = "give it an argument max_new_tokens"
            raise refusal("bad_model", f"the model's generate cannot be told a length; {fix}")
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for name in () if takes_any else self._settings.keys() - parameters.keys():
            raise _unknown_setting(name, "the model's generate")
        self._parameters = None if takes_any else set(parameters)

    def _arguments(self, batch: Any) -> tuple[list[Any], dict[str, Any]]:
        named = prompts.inputs_of(batch)
        first = named.pop("input_ids" if "input_ids" in named else next(iter(named)))
        taken = named.keys() if self._parameters is None else self._parameters
        return [first], {name: part for name, part in named.items() if name in taken}

    def _generate(self, batch: Any, tokens: int, **more: Any) -> Any:
        args, keywords = self._arguments(batch)
        return self._model.generate(*args, **keywords | self._lengths(tokens) | more)

    def _lengths(self, tokens: int) -> dict[str, Any]:
        """The settings of a call that makes so many tokens."""
        return self._settings | {self._length_name: tokens}

    def _full_call(self, batch: Any) -> Any:
        made = self._generate(batch, self.new_tokens)
        if isinstance(made, torch.Tensor) and made.ndim == 2:
            wanted, prompt = self.new_tokens, self._arguments(batch)[0][0].shape[-1]
            if made.shape[1] not in (wanted, wanted + 1) and made.shape[1] < prompt + wanted:
                found = (
                    f"gave {made.shape[1]} tokens for a prompt of {prompt} and {wanted} new ones"
                )
                fix = "keep it from stopping early, through `model.generation` or in your factory"
                raise refusal("bad_model", f"the model's generate {found}; {fix}")
        return made

    def _warm_up(self, batch: Any) -> bool:
        if self.precision.is_mixed and self.precision not in self._verified:
            with self._running(), verified(self.precision, self.is_scripted):
                self._generate(batch, 1)
            self._verified.add(self.precision)
        self.compute(batch)
        return True

    def _called(self, batch: Any) -> dict[str, Any]:
        call = record.shown_call("generate", *self._arguments(batch)).removesuffix(")")
        settings = ", ".join(f"{name}={value!r}" for name, value in self._shown().items())
        return {
            "call": f"{call}, {settings})",
            "batch": record.form_of(batch),
            "generation": {
                "new_tokens": self.new_tokens,
                "length_argument": self._length_name,
                "is_transformers": isinstance(self, HubGeneration),
                "is_encoder_decoder": self._has_encoder,
                "method": "full_calls" if self.why_full else "shortcut",
                "why_full_calls": self.why_full,
            },
        }

    def _shown(self) -> Mapping[str, Any]:
        return {self._length_name: self.new_tokens} | self._settings

    def _how_to_call(self, batch: Any) -> str:
        fix = "Check that the model's generate runs on that, with any `model.generation`."
        return f"The batch is {record.shown(batch)}. {fix}"

    def _next_step(self, message: str, batch: Any) -> str:
        return self._how_to_call(batch)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with torch.no_grad(), autocast(self.precision, self.device.torch_type):
            yield

    def _now(self) -> float:
        self.device.synchronize()
        return time.perf_counter()


class HubGeneration(GenerationSteps):
    """The `generate` of transformers, also behind a PEFT adapter."""

    # The sum of the steps' `CallTime.parts` so far.
    seconds_at_limit = (0.0, 0.0, 0.0)

    @classmethod
    def takes(cls, model: Any) -> bool:
        return getattr(model, "generation_config", None) is not None

    def compute(self, batch: Any) -> None:
        start = self._now()
        call = self.time_call(batch, in_full=False)
        self.skipped_seconds += call.whole - (self._now() - start)
        (a, b, c), more = self.seconds_at_limit, call.parts()
        self.seconds_at_limit = a + more[0], b + more[1], c + more[2]

    def time_call(self, batch: Any, in_full: bool) -> CallTime:
        inputs, now = self._arguments(batch)[1], self._now
        with self._running():
            if in_full or self.why_full:
                return shortcut.in_full(self._kept_call, inputs, self.new_tokens, now)
            return shortcut.estimate(self._model, self._generate, inputs, self.new_tokens, now)

    def answer(
        self, batch: Any, tokenizer: Callable[[], Any] | None
    ) -> tuple[float, list[int], list[int]]:
        """A call that ends as the model's settings say: its seconds, and each prompt's steps and
        tokens. Stop strings count only with a `tokenizer`."""
        inputs = self._arguments(batch)[1]
        inputs = prompts.padded_on_right(inputs) if self._has_encoder else inputs
        settings = self._settings | {"max_new_tokens": self.new_tokens}
        if self._config.max_length:
            settings["max_length"] = None
        if self._config.stop_strings:
            settings |= {"tokenizer": tokenizer()} if tokenizer else {"stop_strings": None}
        watcher = AnswerWatcher(self._config, self.new_tokens)
        with self._running(), watcher.watching_beams(self._model):
            start = self._now()
            made = self._model.generate(**inputs, **settings, logits_processor=[watcher])
            seconds = self._now() - start
        count = len(inputs.get(self._model.main_input_name, next(iter(inputs.values()))))
        return seconds, *watcher.lengths(made, count)

    def _kept_call(self, batch: Any, tokens: int, **more: Any) -> None:
        """A trial of full calls holds the latest result, as the user's loop does."""
        made = self._generate(batch, tokens, **more)
        self.result = made if self.why_full else None

    def _read_model(self) -> None:
        model, job = self._model, self._job
        self._config = config = copy.deepcopy(model.generation_config)
        for name, value in self._settings.items():
            # This also keeps out `custom_generate`, which would run a repository's code.
            if name.startswith("_") or name not in vars(type(config)()):
                raise _unknown_setting(name, "transformers' GenerationConfig")
            setattr(config, name, value)
        self._length_name, self._has_encoder = "max_new_tokens", model.config.is_encoder_decoder
        self.sequences = config.num_return_sequences or 1
        self.why_full = shortcut.why_not(model, config, self.new_tokens)
        if job["model"]["full_calls"]:
            self.why_full = "`model.full_calls` is set"
        elif job["objective"] == "energy":
            self.why_full = "energy cannot be estimated"

    def _arguments(self, batch: Any) -> tuple[list[Any], dict[str, Any]]:
        named = prompts.inputs_of(batch, self._model.main_input_name)
        if "input_ids" in named and "attention_mask" not in named:
            named["attention_mask"] = torch.ones_like(named["input_ids"])
        return [], named

    def _lengths(self, tokens: int) -> dict[str, Any]:
        # A batch runs until its last sequence ends, so memory must hold for the full length.
        lengths = {"max_new_tokens": tokens, "min_new_tokens": tokens}
        own = {name: None for name in _OTHER_ENDS if getattr(self._config, name, None)}
        return self._settings | own | lengths

    def _warm_up(self, batch: Any) -> bool:
        if (ids := self._arguments(batch)[1].get("input_ids")) is not None:
            prompts.require_room(self._model.config, ids.shape[-1], self.new_tokens)
        try:
            return super()._warm_up(batch)
        except shortcut.NotUnderstood as cause:
            self.why_full = str(cause)
        except Exception as error:
            if self.why_full or (failure := classify(error)).status != "error":
                raise
            # If the fault is the model's own, the full call will show it.
            self.why_full = f"the shortcut failed ({failure.message[:120]})"
        return super()._warm_up(batch)

    def _shown(self) -> Mapping[str, Any]:
        own = {name: getattr(self._config, name) for name in _SHOWN}
        return {k: v for k, v in own.items() if v not in (None, _SHOWN[k])} | dict(super()._shown())


def _unknown_setting(name: str, owner: str) -> Exception:
    return refusal("bad_model", f"`model.generation.{name}` is no setting of {owner}; remove it")
