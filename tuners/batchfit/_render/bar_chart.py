"""The summary's chart: throughput by batch size, on the scale of the verdict's own figures."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from batchfit._analysis.rule_of_thumb import rates_by_size
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render import rows
from batchfit._render.facts import Line
from batchfit._render.peak import VISIBLE_LEAD, why_not
from batchfit._render.views import view_of
from batchfit._search.bench import Point, Variant
from batchfit._search.history import LONG
from batchfit._units import format_rate

_BAR_CELLS = 30


def chart(report: ReportRecord, block: str, most: int | None = None) -> list[Line]:
    """For the recommended dtype and device, in at most `most` bars; or a race's table."""
    if (best := report.recommendation) is None or not best.samples_per_second:
        return []
    if (table := view_of(report.spec).table(best, most)) is not None:
        return table
    series = rows.series_labels(report.trials)
    label = series(best)
    trials = [t for t in report.trials if series(t) == label and t.samples_per_second]
    rates, marks = _rates(best, trials), {best.batch_size: rows.mark(best)}
    if len(rates) < 2:
        return []
    if best.baseline and Variant(best.baseline.dtype) == Point.of(best).variant:
        marks.setdefault(best.baseline.batch_size, "baseline")
        rates[best.baseline.batch_size] = best.baseline.samples_per_second
    rates[best.batch_size] = best.samples_per_second
    estimated = rates.keys() - marks.keys() - {t.batch_size for t in trials if t.purpose in LONG}
    own_style = "yellow" if best.verdict == "inconclusive" else "bold green"
    heading = f"{report.spec._mode().samples}/s by batch size"
    heading += (f", {label}" if label != "as-is" else "") + (
        ", the model alone" if best.loader and not best.command else ""
    )
    heading += " (~ is an estimate from a brief trial)" if estimated else ""
    lines, top = [Line(heading)], max(rates, key=rates.__getitem__)
    for size in _spread(rates, [*marks, top], most or len(rates)):
        bar = block * max(1, round(_BAR_CELLS * rates[size] / rates[top]))
        rate = ("~" if size in estimated else "") + format_rate(rates[size])
        text = f"{size:>7} {bar} {rate} {marks.get(size, '')}".rstrip()
        lines.append(Line(text, own_style if size == best.batch_size else "cyan"))
    theirs, own = ([t for t in trials if t.batch_size == size] for size in (top, best.batch_size))
    is_ahead = theirs and rates[top] > (1 + VISIBLE_LEAD) * best.samples_per_second
    if is_ahead and best.verdict != "inconclusive":
        lines.append(Line(f"Batch size {top} runs faster, but {why_not(report, theirs, own)}."))
    return lines


def _rates(best: Recommendation, trials: Sequence[Trial]) -> dict[int, float]:
    """Brief trials and long runs often differ by a constant factor. So that their bars can be
    compared, the brief ones are scaled by that factor, as the answer showed it."""
    brief = rates_by_size(trial for trial in trials if trial.purpose not in LONG)
    long = rates_by_size(trial for trial in trials if trial.purpose in LONG)
    scale = best._rate / brief.get(best.batch_size, best._rate)
    return {size: rate * scale for size, rate in brief.items()} | long


def _spread(sizes: Iterable[int], marked: Iterable[int], most: int) -> list[int]:
    """The marked sizes, and the others that lie farthest from them and from each other."""
    kept, others = set(marked), set(sizes) - set(marked)
    while others and len(kept) < most:
        far = max(sorted(others), key=lambda size: min(abs(math.log(size / k)) for k in kept))
        others.remove(far)
        kept.add(far)
    return sorted(kept)
