"""Prompts: from the user's data or synthetic, and whether they leave room for the new tokens."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from batchfit_probe.backends import record
from batchfit_probe.backends.pytorch import sources
from batchfit_probe.backends.pytorch.loaders import batch_size_of, open_source
from batchfit_probe.data.base import Data
from batchfit_probe.data.scan import empty_dataset, scan_seconds
from batchfit_probe.project.models import ModelSource
from batchfit_probe.protocol.messages import DataInfo, refusal

_TEXT_KEYS = ("input_ids", "prompt", "text")
# What a collator adds for training, or for the user's own bookkeeping.
_NOT_FOR_GENERATE = {"labels", "label", "decoder_input_ids", "decoder_attention_mask"}
_NOT_FOR_GENERATE |= {"token_type_ids", "position_ids", "id", "idx", "index", "length"}


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    """A loader with a collate function of its own pads its own way; for the rest, each batch is
    padded to its longest prompt. Prompts keep their order, unless a loader changes it."""
    job = model.job
    if not name.startswith(("python:", "live:")):
        data = sources.read_source(name, model, known)
    else:
        given = loader = model.project._data_factory(name, job["dataset"]["args"])()
        is_loader = isinstance(given, DataLoader)
        if not is_loader or given.collate_fn is default_collate:
            samples, order = (given.dataset, given.batch_sampler) if is_loader else (given, None)
            loader = _padding_loader(samples, order, model)
        data = open_source(loader, job["seed"], scan_seconds(job), known)
        data.info = replace(data.info, batch_size=batch_size_of(given) if is_loader else None)
    # Reading prompts takes no time beside generating from them.
    data.info = replace(data.info, loader=None)
    return data


def inputs_of(batch: Any, main: str = "input_ids") -> dict[str, Any]:
    """The tensors of a batch that are for `generate`, by name."""
    first = batch
    while isinstance(first, list | tuple) and first:
        first = first[0]  # what follows are targets
    if isinstance(first, torch.Tensor):
        return {main: first}
    parts = first.items() if isinstance(first, Mapping) else ()
    named = {
        name if isinstance(name, str) else main: part
        for name, part in parts
        if isinstance(part, torch.Tensor) and name not in _NOT_FOR_GENERATE
    }
    if not named:
        fix = "give token ids, or a mapping with input_ids"
        raise refusal("bad_dataset", f"the batch is {record.shown(batch)}; {fix}")
    return named


def padded_on_right(inputs: dict[str, Any]) -> dict[str, Any]:
    """An encoder may count positions from the first column, so its answers depend on the side."""
    if "input_ids" not in inputs:
        return inputs
    order = (inputs["attention_mask"] == 0).long().argsort(dim=1, stable=True)
    return inputs | {
        name: inputs[name].gather(1, order) for name in ("input_ids", "attention_mask")
    }


def context_of(config: Any) -> int | None:
    most = getattr(config.get_text_config(decoder=True), "max_position_embeddings", None)
    return most if most and most > 0 else None


def require_room(config: Any, prompt: int, new_tokens: int) -> None:
    if not (most := context_of(config)):
        return
    # An encoder's positions are apart from its decoder's, which begin with a start token.
    needed = max(prompt, new_tokens + 1) if config.is_encoder_decoder else prompt + new_tokens
    if needed > most:
        found = f"a prompt of {prompt} tokens and {new_tokens} new ones need {needed} positions"
        fix = "lower `dataset.new_tokens`, or shorten the prompts"
        raise refusal("bad_dataset", f"{found}, and this model has {most}; {fix}")


def _padding_loader(samples: Any, batch_sampler: Any, model: ModelSource) -> DataLoader[Any]:
    read = _reader(model)
    if isinstance(samples, IterableDataset):
        return DataLoader(_StreamedPrompts(samples, read), collate_fn=_padded)
    if isinstance(samples, str) or not (
        isinstance(samples, Sized) and hasattr(samples, "__getitem__")
    ):
        fix = "return a list of prompts, a Dataset or a DataLoader"
        raise refusal("bad_dataset", f"`dataset.source` returned {type(samples).__name__}; {fix}")
    if not len(samples):
        raise empty_dataset()
    return DataLoader(_Prompts(samples, read), batch_sampler=batch_sampler, collate_fn=_padded)


def _reader(model: ModelSource) -> Callable[[Any], torch.Tensor]:
    """Makes the token ids of a sample."""

    @cache
    def tokenizer() -> Any:
        if not hasattr(model, "tokenizer"):
            fix = "tokenize them, or return a DataLoader whose collate_fn does"
            raise refusal("bad_dataset", f"only an hf: model has a tokenizer for texts; {fix}")
        return model.tokenizer()

    def read(sample: Any) -> torch.Tensor:
        prompt = sample
        if isinstance(sample, Mapping):
            prompt = next((sample[key] for key in _TEXT_KEYS if key in sample), None)
        elif isinstance(sample, tuple) and sample and not isinstance(sample[0], int):
            prompt = sample[0]
        if isinstance(prompt, str):
            prompt = tokenizer()(prompt)["input_ids"]
        try:
            # An empty text still takes a place in its batch.
            return torch.as_tensor(prompt if len(prompt) else [0]).flatten().long()
        except (TypeError, ValueError, RuntimeError):
            fix = f"give a text, token ids, or a mapping with one of {', '.join(_TEXT_KEYS)}"
            raise refusal("bad_dataset", f"a prompt is {record.shown(sample)}; {fix}") from None

    return read


def _padded(rows: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    """On the left, where a decoder needs it. The mask hides it, so no pad token is needed."""
    parts = {"input_ids": rows, "attention_mask": [torch.ones_like(row) for row in rows]}
    return {name: pad_sequence(own, True, padding_side="left") for name, own in parts.items()}


class _Prompts(Dataset[torch.Tensor]):
    """The user's samples, as token ids."""

    def __init__(self, samples: Any, read: Callable[[Any], torch.Tensor]) -> None:
        self._samples, self._read = samples, read

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self._read(self._samples[index])


class _StreamedPrompts(IterableDataset[torch.Tensor]):
    """The same for a stream."""

    def __init__(self, samples: Any, read: Callable[[Any], torch.Tensor]) -> None:
        self._samples, self._read = samples, read

    def __iter__(self) -> Iterator[torch.Tensor]:
        return map(self._read, self._samples)
