"""Synthetic batches for a Transformers model, from its configuration."""

from __future__ import annotations

from typing import Any

import torch

from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.backends.pytorch.hub_tasks import task_of
from batchfit_probe.data.base import Data, GeneratedData
from batchfit_probe.protocol.job import Job, trains
from batchfit_probe.protocol.messages import refusal

TEXT_TOKENS, _TRANSCRIPT_TOKENS = 512, 64
_IMAGE_SIZE, _AUDIO_SECONDS, _SAMPLING_RATE, _OBJECTS_PER_IMAGE = 224, 10, 16_000, 7
_LIMITS = ("max_target_positions", "max_position_embeddings")
_KNOWN_INPUTS = ("input_ids", "pixel_values", "input_values", "input_features")


def inputs_for(
    model: Any, job: Job, image_size: int | None = None, audio_seconds: float | None = None
) -> Data | None:
    given = job["dataset"]["inputs"]
    if model.main_input_name not in _KNOWN_INPUTS or (given and len(given) > 1):
        return None
    if given and model.main_input_name == "input_ids":
        return SyntheticData(given, job["dataset"]["classes"], job["seed"])
    return GeneratedData(_Batches(model, job, image_size, audio_seconds or _AUDIO_SECONDS))


class _Batches:
    """Makes a batch of a given size for the model's task."""

    def __init__(self, model: Any, job: Job, image_size: int | None, audio_seconds: float) -> None:
        self._config = config = model.config
        self._text = config.get_text_config(decoder=True)
        self._task, self._input = task_of(model), model.main_input_name
        self._is_training = trains(job)
        self._decodes = config.is_encoder_decoder and self._task != "object-detection"
        self._length = self._sequence_length(model, job["dataset"]["sequence_length"])
        given = job["dataset"]["inputs"]
        self._shape = given[0]["shape"] if given else self._sample_shape(image_size, audio_seconds)

    def __call__(self, size: int) -> dict[str, Any]:
        batch: dict[str, Any]
        if self._input == "input_ids":
            batch = {"input_ids": self._ids(size)}
            batch["attention_mask"] = torch.ones_like(batch["input_ids"])
            if self._decodes and self._task == "text-classification":
                batch["input_ids"][:, -1] = self._config.eos_token_id
        else:
            batch = {self._input: torch.rand(size, *self._shape)}
        targets = self._targets(size, batch) if self._is_training else {}
        is_classifier = self._task in ("text-classification", "question-answering")
        if self._decodes and not is_classifier:
            batch["decoder_input_ids"] = self._ids(size)
        return batch | targets

    def _targets(self, size: int, batch: dict[str, Any]) -> dict[str, Any]:
        task, classes = self._task, self._config.num_labels
        if task == "feature-extraction":
            return {}
        if task == "question-answering":
            return {
                f"{end}_positions": torch.randint(self._length, (size,)) for end in ("start", "end")
            }
        if task == "object-detection":
            return {"labels": [_objects(classes) for _ in range(size)]}
        if task == "image-segmentation":
            return {"labels": torch.randint(classes, (size, *self._shape[1:]))}
        if task == "token-classification":
            return {"labels": torch.randint(classes, (size, self._length))}
        if task.endswith("classification"):
            if self._config.problem_type == "multi_label_classification":
                return {"labels": torch.rand(size, classes).round()}
            # One label means regression.
            return {"labels": torch.randint(classes, (size,)) if classes > 1 else torch.rand(size)}
        return {"labels": batch["input_ids"] if task == "text-generation" else self._ids(size)}

    def _ids(self, size: int) -> torch.Tensor:
        """Ordinary tokens: padding would be skipped, and an end mark cuts a sequence short."""
        names = ("pad_token_id", "bos_token_id", "eos_token_id")
        marks = [getattr(self._text, name, None) for name in names]
        ordinary = torch.ones(self._text.vocab_size, dtype=torch.bool)
        ordinary[
            [mark for mark in marks if isinstance(mark, int) and 0 <= mark < len(ordinary)]
        ] = False
        ids = ordinary.nonzero()[:, 0]
        return ids[torch.randint(len(ids), (size, self._length))]

    def _sequence_length(self, model: Any, asked: int | None) -> int:
        most = next(filter(None, (getattr(self._text, name, None) for name in _LIMITS)), None)
        # RoBERTa's family starts counting positions after its padding id.
        table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
        if most and (skipped := getattr(table, "padding_idx", None)) is not None:
            most -= skipped + 1
        if asked and most and 0 < most < asked:
            message = f"`dataset.sequence_length` is {asked}, and this model takes {most}; lower it"
            raise refusal("bad_dataset", message)
        usual = TEXT_TOKENS if self._input == "input_ids" else _TRANSCRIPT_TOKENS
        return asked or (min(usual, most) if most and most > 0 else usual)

    def _sample_shape(self, image_size: int | None, audio_seconds: float) -> list[int]:
        config = self._config
        if self._input == "pixel_values":
            vision = getattr(config, "encoder", None) or getattr(config, "vision_config", config)
            size = image_size or getattr(vision, "image_size", _IMAGE_SIZE)
            return [
                getattr(vision, "num_channels", 3),
                *([size] * 2 if isinstance(size, int) else size),
            ]
        if hasattr(config, "num_mel_bins") and hasattr(config, "max_source_positions"):
            return [config.num_mel_bins, 2 * config.max_source_positions]
        if hasattr(config, "num_mel_bins") and hasattr(config, "max_length"):
            return [config.max_length, config.num_mel_bins]
        if self._input == "input_features":
            width = getattr(config, "input_feat_per_channel", None)
            return [round(100 * audio_seconds), width or config.feature_projection_input_dim]
        return [round(audio_seconds * _SAMPLING_RATE)]


def _objects(classes: int) -> dict[str, torch.Tensor]:
    centres, extents = (
        0.25 + torch.rand(_OBJECTS_PER_IMAGE, 2) / 2,
        torch.rand(_OBJECTS_PER_IMAGE, 2),
    )
    return {
        "class_labels": torch.randint(classes, (_OBJECTS_PER_IMAGE,)),
        "boxes": torch.cat([centres, 0.05 + 0.4 * extents], 1),
    }
