"""A model that generates, with its prompts."""

from __future__ import annotations

import copy
import random
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

from batchfit_probe.backends.pytorch.generation import prompts
from batchfit_probe.backends.pytorch.generation.steps import GenerationSteps, HubGeneration
from batchfit_probe.backends.pytorch.hub import HuggingFace
from batchfit_probe.backends.pytorch.hub_inputs import TEXT_TOKENS
from batchfit_probe.backends.pytorch.sources import synthetic_data
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.data.base import Data, Pass
from batchfit_probe.interfaces import Generating
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.project.models import ModelSource
from batchfit_probe.protocol import notes
from batchfit_probe.protocol.messages import Answered, Call, Note

# The most prompts whose answers' lengths are kept.
_MOST_SAMPLED = 16_384
_RANDOM_WEIGHTS = Note(
    "answers_at_limit",
    "Random weights do not end answers as the real ones do, so every answer was timed to the "
    "limit, which favours large batches. Set `model.args.pretrained: true` to use real lengths.",
)


class GenerationWorkload(TorchWorkload, Generating):
    """Its steps are calls of `generate`, or estimates of them."""

    steps: GenerationSteps
    step_classes = HubGeneration, GenerationSteps  # type: ignore[assignment]
    read_source = staticmethod(prompts.read_source)

    def load_longest_batch(self) -> int:
        return self.put(self.batches.worst(self._size))

    def time_call(self, in_full: bool) -> Call:
        first, seconds, _ = self.steps.time_call(self._batch, in_full)
        later = self.steps.new_tokens - 1
        each = max(0.0, seconds - first) / later if later else None
        return Call(self._samples, self.steps.count_tokens(self._host_batch), seconds, first, each)

    def take_skipped_seconds(self) -> float | None:
        seconds, self.steps.skipped_seconds = self.steps.skipped_seconds, 0.0
        return None if self.steps.why_full else seconds

    def take_seconds_at_limit(self) -> tuple[float, float, float] | None:
        steps, dataset = self.steps, self.job["dataset"]
        if not isinstance(steps, HubGeneration) or not (dataset["source"] or dataset["batch"]):
            return None
        if self.source.weights == "random":
            notes.add(_RANDOM_WEIGHTS)
            return None
        seconds, steps.seconds_at_limit = steps.seconds_at_limit, (0.0, 0.0, 0.0)
        return seconds

    def answer(self, start: int, with_estimate: bool) -> Answered:
        """Past the sample's end it begins again, and gives no more lengths."""
        assert isinstance(self.steps, HubGeneration)
        whole, sample = self._pass, self._sample
        positions = [sample[(start + n) % len(sample)] for n in range(self._size)]
        self.put(whole.read(positions))
        seconds, steps, tokens = self.steps.answer(self._batch, self._tokenizer)
        # A collate function may drop prompts, or make several of one.
        lengths = list(zip(positions, steps, tokens, strict=False))[: max(0, len(sample) - start)]
        parts = self.steps.time_call(self._batch, False).parts() if with_estimate else None
        about = whole.length, whole.is_shuffled, self.steps.new_tokens
        return Answered(*about, lengths, max(steps), seconds, parts)

    @cached_property
    def _pass(self) -> Pass:
        return self.batches.one_pass()

    @cached_property
    def _sample(self) -> list[int]:
        """Positions in a pass, in the same random order in every probe."""
        count = self._pass.length
        return random.Random(self.job["seed"]).sample(range(count), min(count, _MOST_SAMPLED))

    @cached_property
    def _tokenizer(self) -> Callable[[], Any] | None:
        return cache(self.source.tokenizer) if isinstance(self.source, HuggingFace) else None

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        # `generate` has to wait for the device, to see whether every sequence has ended.
        found = super().check(batch_size, dtype, reference_size)
        return [note for note in found if note.code != "hidden_sync"]

    def _build(self, precision: Precision) -> Any:
        model = super()._build(precision)
        if isinstance(self.source, HuggingFace) and self.source.weights == "random":
            self.source.read_generation_settings(model)
        return model

    def _new_steps(self, model: Any, precision: Precision) -> Any:
        # Each token makes the cache's tensors a little larger, so that none of the allocator's
        # freed blocks fits again. It fills the GPU with them, and drops them when it runs out.
        self.device._count_live_tensors()
        return super()._new_steps(model, precision)

    @staticmethod
    def synthetic_data(source: ModelSource, model: Any) -> Data:
        """Where no length is given, a prompt leaves room for the new tokens."""
        dataset = source.job["dataset"]
        if HubGeneration.takes(model) and not model.config.is_encoder_decoder:
            new_tokens = HubGeneration.length_for(model, source.job)
            room = (prompts.context_of(model.config) or 2**31) - new_tokens
            length = dataset["sequence_length"] or max(1, min(TEXT_TOKENS, room))
            prompts.require_room(model.config, length, new_tokens)
            source = copy.copy(source)
            source.job = {**source.job, "dataset": {**dataset, "sequence_length": length}}
        return synthetic_data(source, model)
