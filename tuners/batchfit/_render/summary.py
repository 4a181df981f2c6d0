"""A report on one screen: the verdict, what ran, the curve, what to paste, and a few notes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from batchfit._analysis.recipe import is_large_raise
from batchfit._records.base import Message
from batchfit._records.report import ReportRecord
from batchfit._render import notes, rows
from batchfit._render.bar_chart import chart
from batchfit._render.facts import Fact, Line
from batchfit._render.patches import command_lines, patch_lines
from batchfit._units import counted

_MOST_BARS = 6
_MOST_NOTES = 2
_MOST_PATCH_LINES = 80


def summary(report: ReportRecord, more: str, apply: str, block: str = "#") -> list[list[Line]]:
    """Paragraphs. `more` says where the rest is, and `apply` is the call that applies a patch."""
    warnings = notes.ranked(rows.unsaid_warnings(report)).warnings
    best = report.recommendation
    is_far = best and best.baseline and is_large_raise(best.baseline.batch_size, best.batch_size)
    recipe = [w for w in warnings[_MOST_NOTES:] if is_far and w.code == "recipe_change"]
    advice = [] if best and best.verdict == "inconclusive" else report.advice[:1]
    shown = [*warnings[: _MOST_NOTES - len(recipe)], *recipe, *advice]
    hidden = len(report.warnings) + len(report.advice) - len(shown)
    rest = counted(len(report.trials), "trial") + (
        f" and {counted(hidden, 'more note')}" if hidden > 0 else ""
    )
    facts = [fact for own in rows.facts(report).values() for fact in own if fact.in_summary]
    paragraphs = [
        verdict(report),
        _facts(facts if report.recommendation else []),
        chart(report, block, _MOST_BARS),
        patch_lines(best, apply, _MOST_PATCH_LINES),
        to_paste(report),
        [*(note_line(report, note) for note in shown), Line(f"{rest}: {more}", "dim")],
    ]
    if not report.trials:
        paragraphs[-1].pop()
    return [paragraph for paragraph in paragraphs if paragraph]


def as_text(paragraphs: Iterable[Sequence[Line]]) -> str:
    return "\n\n".join("\n".join(line.text for line in own) for own in paragraphs)


def verdict(report: ReportRecord) -> list[Line]:
    """Nothing for a job that failed: its error is shown as an error."""
    if report.error and not report.recommendation:
        return []
    return [Line(rows.headline(report), "bold")]


def to_paste(report: ReportRecord) -> list[Line]:
    return command_lines(rows.command(report, with_secrets=True))


def note_line(report: ReportRecord, note: Message) -> Line:
    return Line(f"{note.code}: {note.message}", "green" if note in report.advice else "yellow")


def _facts(facts: Sequence[Fact]) -> list[Line]:
    width = max((len(fact.label) for fact in facts), default=0)
    return [Line(f"{fact.label:{width}}  {fact}") for fact in facts]
