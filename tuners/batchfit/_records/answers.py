"""What real calls of `generate` showed."""

from __future__ import annotations

from batchfit._records.base import Record


class Answers(Record):
    """A trial's calls on a random sample of your prompts, which the model ended itself."""

    prompts: int
    """How many prompts a pass over the data has, or as many of them as can be sampled."""
    shuffled: bool
    """Whether each pass has them in a new order."""
    new_tokens: int
    """The limit of an answer's length."""
    lengths: tuple[tuple[int, int, int], ...]
    """For each prompt that no earlier trial answered: its position in a pass, the decoding steps
    that it needed, and the new tokens of its returned sequences."""
    calls: int
    """How many calls were made."""
    seconds: float
    """What they took."""
    estimated_seconds: float | None = None
    """In a long run: what the trial's way of timing gives for the same calls."""
    spent_seconds: float
    """All the time that went into them."""
