"""What came of an option, in words."""

from __future__ import annotations

from collections.abc import Iterator

from batchfit._records.option_words import option_words
from batchfit._records.recommendation import OptionResult, Recommendation
from batchfit._render.facts import Fact
from batchfit._units import counted, format_duration
from batchfit_probe.options import OPTIONS

_OUTCOMES = {
    "on": "on",
    "no_gain": "left off",
    "slower": "left off, slower",
    "failed": "dropped",
    "skipped": "not tried",
}
# A smaller change of the peak memory is not worth a word.
_NOTABLE_MEMORY = 0.05


def answer_facts(best: Recommendation) -> Iterator[Fact]:
    # Nobody has asked for a loader's options, so their loss is no news.
    tried = (OPTIONS.get(result.name) for result in best.option_results)
    if best.options or not all(kind and kind.feeds for kind in tried):
        yield Fact("Options", ", ".join(option_words(best.options)) or "none", in_summary=True)


def described(result: OptionResult) -> tuple[str, str, str]:
    """A fact's label, value and note."""
    parts = []
    if result.speedup is not None:
        bounds = " to ".join(f"{bound:.2f}" for bound in result.speedup_interval or ())
        parts.append(f"{result.speedup:.2f}x ({bounds}) at batch size {result.batch_size}")
    if result.memory_ratio and abs(result.memory_ratio - 1) >= _NOTABLE_MEMORY:
        parts.append(f"{result.memory_ratio:.2f}x the memory")
    if result.compile_seconds is not None:
        counts = {"graph break": result.graph_breaks, "recompile": result.recompiles}
        seen = (counted(n, name) for name, n in counts.items() if n is not None)
        parts.append(", ".join([f"compiles in {format_duration(result.compile_seconds)}", *seen]))
    if result.payback_steps is not None:
        parts.append(f"pays back after {counted(result.payback_steps, 'step')}")
    (label,) = option_words({result.name: result.value or True})
    outcome = _OUTCOMES.get(result.outcome, result.outcome)
    return label, outcome, "; ".join(filter(None, (*parts, result.message)))
