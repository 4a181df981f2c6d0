"""A report on one screen: the verdict, what ran, the curve, what to paste, and a few notes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from batchfit._analysis.recipe import is_large_raise
from batchfit._analysis.rule_of_thumb import rates_by_size
from batchfit._records.base import Message
from batchfit._records.report import ReportRecord
from batchfit._render import notes, rows
from batchfit._render.facts import Fact, Line
from batchfit._render.patches import command_lines, patch_lines
from batchfit._render.peak import why_not_the_peak
from batchfit._render.views import view_of
from batchfit._search.bench import Point, Variant
from batchfit._units import format_rate

_BAR_CELLS = 30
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
    rest = _count(len(report.trials), "trial") + (
        f" and {_count(hidden, 'more note')}" if hidden > 0 else ""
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


def chart(report: ReportRecord, block: str, most: int | None = None) -> list[Line]:
    """Throughput by batch size, for the recommended dtype and device; or a race's table."""
    if (best := report.recommendation) is None or not best.samples_per_second:
        return []
    if (table := view_of(report.spec).table(best, most)) is not None:
        return table
    series = rows.series_labels(report.trials)
    label = series(best)
    rates = rates_by_size(
        t for t in report.trials if series(t) == label and t.status != "interrupted"
    )
    if len(rates) < 2:
        return []
    # The figures that the sentence quotes come from the longer runs.
    marks = {best.batch_size: rows.mark(best)}
    if best.baseline and Variant(best.baseline.dtype) == Point.of(best).variant:
        marks.setdefault(best.baseline.batch_size, "baseline")
        rates[best.baseline.batch_size] = best.baseline.samples_per_second
    rates[best.batch_size] = best.samples_per_second
    own_style = "yellow" if best.verdict == "inconclusive" else "bold green"
    heading = f"{report.spec._mode().samples}/s by batch size"
    heading += (f", {label}" if label != "as-is" else "") + (
        ", the model alone" if best.loader and not best.command else ""
    )
    lines, top = [Line(heading)], max(rates, key=rates.__getitem__)
    for size in _spread(rates, [*marks, top], most or len(rates)):
        bar = block * max(1, round(_BAR_CELLS * rates[size] / max(rates.values())))
        text = f"{size:>7} {bar} {format_rate(rates[size])} {marks.get(size, '')}".rstrip()
        lines.append(Line(text, own_style if size == best.batch_size else "cyan"))
    if best.verdict != "inconclusive" and (remark := why_not_the_peak(report)):
        lines.append(Line(remark))
    return lines


def _spread(sizes: Iterable[int], marked: Iterable[int], most: int) -> list[int]:
    """The marked sizes, and the others that lie farthest from them and from each other."""
    kept, others = set(marked), set(sizes) - set(marked)
    while others and len(kept) < most:
        far = max(sorted(others), key=lambda size: min(abs(math.log(size / k)) for k in kept))
        others.remove(far)
        kept.add(far)
    return sorted(kept)


def _facts(facts: Sequence[Fact]) -> list[Line]:
    width = max((len(fact.label) for fact in facts), default=0)
    return [Line(f"{fact.label:{width}}  {fact}") for fact in facts]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' if number != 1 else ''}"
