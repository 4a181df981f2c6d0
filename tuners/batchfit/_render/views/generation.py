"""How a job of text generation is shown."""

from __future__ import annotations

from collections.abc import Iterator

from batchfit._records.environment import Step
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._render.facts import Fact, as_milliseconds, shown
from batchfit._render.snippet_generation import generation_targets
from batchfit._render.views.base import View


class GenerationView(View):
    """It adds the tokens, and how the trials were timed."""

    targets = ("generate", "pipeline")

    def speed_facts(self, best: Recommendation) -> Iterator[Fact]:
        yield Fact(
            "New tokens/s", shown(best.tokens_per_second), ("estimated" if best.estimated else "")
        )
        if best.prompts_sampled and best.tokens_per_second:
            mean = f"{best.tokens_per_second / best._rate:,.1f} tokens a prompt"
            sample = f"the mean of {best.prompts_sampled:,} real answers"
            yield Fact("Answers", mean, sample, in_summary=True)
        later = shown(best.per_token_ms, as_milliseconds, "then {} a token")
        yield Fact(
            "First token", shown(best.first_token_ms, as_milliseconds), later, in_summary=True
        )
        yield from super().speed_facts(best)

    def step_facts(self, step: Step) -> Iterator[Fact]:
        if made := step.generation:
            method = "a few tokens at three lengths" if made.method == "shortcut" else "full calls"
            yield Fact("Trials timed", method, made.why_full_calls, in_summary=True)

    def torch_targets(self, report: ReportRecord) -> list[str]:
        return generation_targets(report)
