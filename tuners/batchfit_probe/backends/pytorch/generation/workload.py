"""A model that generates, with its prompts."""

from __future__ import annotations

import copy
from typing import Any

from batchfit_probe.backends.pytorch.generation import prompts
from batchfit_probe.backends.pytorch.generation.steps import GenerationSteps, HubGeneration
from batchfit_probe.backends.pytorch.hub import HuggingFace
from batchfit_probe.backends.pytorch.hub_inputs import TEXT_TOKENS
from batchfit_probe.backends.pytorch.sources import synthetic_data
from batchfit_probe.backends.pytorch.workload import TorchWorkload
from batchfit_probe.data.base import Data
from batchfit_probe.interfaces import Generating
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.project.models import ModelSource
from batchfit_probe.protocol.messages import Call, Note


class GenerationWorkload(TorchWorkload, Generating):
    """Its steps are calls of `generate`, or estimates of them."""

    steps: GenerationSteps
    step_classes = HubGeneration, GenerationSteps  # type: ignore[assignment]
    read_source = staticmethod(prompts.read_source)

    def load_longest_batch(self) -> int:
        return self.put(self.batches.worst(self._size))

    def time_call(self, in_full: bool) -> Call:
        first, seconds = self.steps.time_call(self._batch, in_full)
        later = self.steps.new_tokens - 1
        each = max(0.0, seconds - first) / later if later else None
        return Call(self._samples, self.steps.count_tokens(self._host_batch), seconds, first, each)

    def take_skipped_seconds(self) -> float | None:
        seconds, self.steps.skipped_seconds = self.steps.skipped_seconds, 0.0
        return None if self.steps.why_full else seconds

    def check(self, batch_size: int, dtype: str, reference_size: int | None) -> list[Note]:
        # `generate` has to wait for the device, to see whether every sequence has ended.
        notes = super().check(batch_size, dtype, reference_size)
        return [note for note in notes if note.code != "hidden_sync"]

    def _build(self, precision: Precision) -> Any:
        model = super()._build(precision)
        if isinstance(self.source, HuggingFace) and self.source.weights == "random":
            self.source.read_generation_settings(model)
        return model

    def _new_steps(self, model: Any, precision: Precision) -> Any:
        # Each token makes the cache's tensors a little larger, so that none of the allocator's
        # freed blocks fits again. It fills the GPU with them, and drops them when it runs out.
        self.device.counts_cache = False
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
