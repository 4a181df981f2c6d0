"""Times a call of transformers' `generate` without making every token.

After the prefill, the key/value cache is stretched to the lengths that it would have at the start,
in the middle and at the end, and `generate` goes on from there for a few tokens.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

# At each length. The first of them also pays for starting `generate`, so is not timed.
_TOKENS = 4
_SIMPSON = (1 / 6, 4 / 6, 1 / 6)
_LEAST_NEW_TOKENS = 24
_PLAIN_LAYER, _SLIDING_LAYER = "DynamicLayer", "DynamicSlidingWindowLayer"
# With these, a token's cost or what it leaves in memory is not a matter of the cache's length.
_OTHER_LOOPS = (
    "assistant_early_exit",
    "guidance_scale",
    "output_attentions",
    "output_hidden_states",
    "output_logits",
    "output_scores",
    "prompt_lookup_num_tokens",
    "token_healing",
)

# Takes the inputs, the number of new tokens and further arguments.
_Generate = Callable[..., Any]


class NotUnderstood(Exception):
    """Its text says why the shortcut does not apply."""


class CallTime(NamedTuple):
    """Seconds: until the first token, of the whole call, and what of that is due to later tokens
    being slower than the early ones."""

    first: float
    whole: float
    growth: float = 0.0

    def parts(self) -> tuple[float, float, float]:
        """The first token; half of the rest at the pace of the start; half at that of the end."""
        later = max(0.0, self.whole - self.first)
        growth = min(max(self.growth, -later), later)
        return self.first, (later - growth) / 2, (later + growth) / 2


class TokenClock:
    """A logits processor that notes when the first and the last of `tokens` tokens are chosen."""

    def __init__(self, now: Callable[[], float], tokens: int) -> None:
        self._now, self._tokens, self._seen = now, tokens, 0
        self.first = self.last = 0.0

    def __call__(self, ids: Any, scores: Any) -> Any:
        self._seen += 1
        # Reading the clock waits for the device, which a real call need not do at each token.
        if self._seen == 1:
            self.first = self._now()
        if self._seen == self._tokens:
            self.last = self._now()
        return scores


def why_not(model: Any, settings: Any, new_tokens: int) -> str | None:
    """What rules the shortcut out before anything has run. `settings` is a GenerationConfig."""
    if new_tokens < _LEAST_NEW_TOKENS:
        return f"it saves little below {_LEAST_NEW_TOKENS} new tokens"
    if model.main_input_name != "input_ids":
        return "the input is not text"
    if name := next((name for name in _OTHER_LOOPS if getattr(settings, name, None)), None):
        return f"{name} is set"
    if (kind := settings.cache_implementation) not in (None, "dynamic", "hybrid"):
        return f"the cache is {kind}"
    return "use_cache is off" if settings.use_cache is False else None


def estimate(
    model: Any, generate: _Generate, inputs: dict[str, Any], tokens: int, now: Callable[[], float]
) -> CallTime:
    clock, start = TokenClock(now, 1), now()
    with _encoded(model) as encoded:
        begun = generate(inputs, 1, logits_processor=[clock], return_dict_in_generate=True)
    first, seconds = clock.first - start, now() - start
    name = "cache" if "cache" in begun else "past_key_values"  # the older name
    cache = begun.get(name)
    own = getattr(cache, "self_attention_cache", cache)
    _require_plain(own)
    before, made = own.get_seq_length() - 1, 1
    # What all the later tokens would take at each length's pace.
    paces = []
    for length in (1, (tokens - _TOKENS) // 2, tokens - _TOKENS):
        _stretch(own, length - made)
        clock, made = TokenClock(now, _TOKENS), length + _TOKENS
        longer = _continued(model, inputs, length, begun.sequences, encoded)
        generate(longer, _TOKENS, logits_processor=[clock], **{name: cache})
        if own.get_seq_length() != before + made or not clock.last:
            raise NotUnderstood("the model does not go on from its cache")
        paces.append((tokens - 1) * (clock.last - clock.first) / (_TOKENS - 1))
    seconds += sum(share * pace for share, pace in zip(_SIMPSON, paces, strict=True))
    return CallTime(first, seconds, (paces[-1] - paces[0]) / 2)


def in_full(
    generate: _Generate, inputs: dict[str, Any], tokens: int, now: Callable[[], float]
) -> CallTime:
    """The same figures from a call that makes every token."""
    middle = (tokens + 1) // 2
    clock, start = TokenClock(now, middle), now()
    generate(inputs, tokens, logits_processor=[clock])
    end = now()
    if middle == 1 or not clock.last:
        return CallTime(clock.first - start, end - start)
    share = (middle - 1) / (tokens - 1)
    ahead = share * (end - clock.first) - (clock.last - clock.first)
    return CallTime(clock.first - start, end - start, ahead / (share * (1 - share)))


def _require_plain(cache: Any) -> None:
    """By exact name, since a subclass may hold more than keys and values."""
    if type(cache).__name__ != "DynamicCache":
        raise NotUnderstood(
            f"the cache is {type(cache).__name__ if cache is not None else 'not given back'}"
        )
    if others := {type(layer).__name__ for layer in cache.layers} - {_PLAIN_LAYER, _SLIDING_LAYER}:
        raise NotUnderstood(f"the cache has layers of {min(others)}")


def _stretch(cache: Any, more: int) -> None:
    """One tensor at a time, as a real step does, so that the peak is the same."""
    for layer in cache.layers if more else ():
        if not layer.is_initialized:  # it shares another layer's
            continue
        length = layer.keys.shape[-2] + more
        if type(layer).__name__ == _SLIDING_LAYER:
            layer.cumulative_length += more
            length = min(length, layer.sliding_window - 1)
        layer.keys = _lengthened(layer.keys, length)
        layer.values = _lengthened(layer.values, length)


def _lengthened(held: torch.Tensor, length: int) -> torch.Tensor:
    shape = (*held.shape[:-2], length - held.shape[-2], held.shape[-1])
    return torch.cat([held, held[..., -1:, :].expand(shape)], -2)


@contextlib.contextmanager
def _encoded(model: Any) -> Iterator[list[Any]]:
    """Yields a list that gets an encoder's result, before `generate` repeats it for each beam."""
    found: list[Any] = []

    def keep(_encoder: Any, _inputs: Any, output: Any) -> None:
        found.append((type(output), dict(output)))

    with contextlib.ExitStack() as hooks:
        if model.config.is_encoder_decoder:
            hooks.enter_context(model.get_encoder().register_forward_hook(keep))
        yield found


def _continued(
    model: Any, inputs: dict[str, Any], length: int, begun: torch.Tensor, encoded: list[Any]
) -> dict[str, Any]:
    """The inputs as they are once `length` tokens have been made."""
    prompts = inputs["input_ids"]
    vocabulary = model.config.get_text_config(decoder=True).vocab_size
    # They differ, as real ones do: a ban on repeated n-grams costs by how many there are.
    made = torch.randint(min(vocabulary, 1000), (len(prompts), length), device=prompts.device)
    if encoded:
        (kind, fields), starts = encoded[0], begun[: len(prompts), :-1]
        decoded = torch.cat([starts, made], 1)
        # Only by a mask of full length does `generate` know to feed just the last token.
        decoder = {"decoder_input_ids": decoded, "decoder_attention_mask": torch.ones_like(decoded)}
        return inputs | {"encoder_outputs": kind(**fields)} | decoder
    mask = inputs["attention_mask"]
    return inputs | {
        "input_ids": torch.cat([prompts, made], 1),
        "attention_mask": torch.cat([mask, mask.new_ones(made.shape)], 1),
    }
