"""Watches a call of transformers' `generate`, to see when each prompt's answer ends."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

# Beam search asks this of the model after each step, with the state of every prompt's beams.
_BEAMS_GO_ON = "_beam_search_has_unfinished_sequences"


class AnswerWatcher:
    """A logits processor. It reads nothing from the device until the call has ended."""

    def __init__(self, settings: Any, new_tokens: int) -> None:
        """`settings` is a GenerationConfig."""
        self._settings, self._new_tokens = settings, new_tokens
        self._start: int | None = None
        self._ids = torch.empty(0, 0)
        self._beam_steps: Any = 1

    def __call__(self, ids: torch.Tensor, scores: Any) -> Any:
        self._start, self._ids = ids.shape[1] if self._start is None else self._start, ids
        return scores

    @contextlib.contextmanager
    def watching_beams(self, model: Any) -> Iterator[None]:
        """A search goes on after its best sequence has ended, so the output does not show its
        length."""
        model = model.get_base_model() if hasattr(model, "get_base_model") else model
        if not (goes_on := getattr(model, _BEAMS_GO_ON, None)):
            yield
            return

        def count(*state: Any, **keywords: Any) -> Any:
            with contextlib.suppress(ValueError):  # another release's arguments
                may_improve, is_finished, has_stopped, stops_early = state
                is_full = is_finished.all(-1) & (stops_early is True)
                self._beam_steps += (may_improve.any(-1) & ~is_full & ~has_stopped.all(-1)).long()
            return goes_on(*state, **keywords)

        setattr(model, _BEAMS_GO_ON, count)
        try:
            yield
        finally:
            delattr(model, _BEAMS_GO_ON)

    def lengths(self, output: Any, prompts: int) -> tuple[list[int], list[int]]:
        """For each prompt: the steps that it needed, and the tokens of its returned sequences.
        Where prompts cannot be told apart, each counts as the whole call."""
        made, whole = self._ids[:, self._start :], self._new_tokens
        if self._start is not None:
            whole = min(made.shape[1] + 1, whole)
        sequences = self._settings.num_return_sequences or 1
        has_beams = (self._settings.num_beams or 1) > 1
        if has_beams:
            made = getattr(output, "sequences", output)[:, self._start :]
        if len(made) != prompts * sequences:
            return [whole] * prompts, [whole * sequences] * prompts
        tokens = self._ends(made, made.shape[1] if has_beams else whole).view(prompts, sequences)
        steps = torch.as_tensor(self._beam_steps).expand(prompts) if has_beams else tokens.amax(1)
        # Some prompt kept the call going to its end.
        steps = steps.where(steps < steps.max(), whole).clamp(max=whole)
        return steps.tolist(), tokens.sum(1).tolist()

    def _ends(self, made: torch.Tensor, whole: int) -> torch.Tensor:
        """Each row's length with its end token; `whole` for a row that has none."""
        ends, pad = self._settings.eos_token_id, self._settings.pad_token_id
        ends = torch.as_tensor([] if ends is None else ends).to(made)
        is_open = (~torch.isin(made, ends)).cumprod(1)
        lengths = (is_open.sum(1) + 1).clamp(max=whole)
        if self._settings.stop_strings and pad is not None:
            # Such a row goes straight on to padding.
            unpadded = (made != pad).cumprod(1).sum(1)
            lengths = lengths.where(unpadded == made.shape[1], lengths.minimum(unpadded))
        return lengths.clamp(min=1)
