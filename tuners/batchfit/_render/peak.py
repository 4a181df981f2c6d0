"""Explains a chart whose highest point is not the answer."""

from __future__ import annotations

import statistics
from collections import defaultdict

from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render.rows import series_labels
from batchfit._search.history import LONG, PASSED
from batchfit._units import format_rate

# A smaller lead than this cannot be seen on a chart.
VISIBLE_LEAD = 0.05


def why_not_the_peak(report: ReportRecord) -> str | None:
    """None if the answer is at the top of the chart, or near it."""
    if (best := report.recommendation) is None:
        return None
    label, visits = series_labels(report.trials), defaultdict(list)
    for trial in report.trials:
        if trial.samples_per_second and trial.status not in ("numerics", "interrupted"):
            visits[trial.batch_size, label(trial)].append(trial)
    own = visits.pop((best.batch_size, label(best)), [])
    peak = max(visits, key=lambda point: _charted(visits[point]), default=None)
    if peak is None or _charted(visits[peak]) < (1 + VISIBLE_LEAD) * best._rate:
        return None
    rate = format_rate(_charted(visits[peak]))
    cause = why_not(report, visits[peak], own)
    setting = f"{peak[0]}" + (f" in {peak[1]}" if peak[1] != "as-is" else "")
    return f"Batch size {setting} looks faster, at {rate} samples/s, but {cause}."


def why_not(report: ReportRecord, theirs: list[Trial], own: list[Trial]) -> str:
    """Why the point of the trials `theirs` is not the answer, whose trials are `own`."""
    theirs = [trial for trial in theirs if trial.status != "interrupted"] or theirs
    best, first = report.recommendation, theirs[0]
    assert best is not None
    if failed := next((trial for trial in theirs if trial.status not in PASSED), None):
        message = (failed.message or failed.status).partition("\n")[0][:200]
        return f"it did not pass: {message}"
    if best.same_result:
        return "it was not shown to train the same model sooner"
    if (objective := report._question().objective) != "throughput":
        return f"the objective is {objective}, not speed"
    if first.runtime != best.runtime:
        return f"it ran on the {first.runtime} runtime, for comparison only"
    if first.device != best.device:
        return "devices are ranked with the loader, and by confirmed results"
    if _long(theirs):
        if best.baseline and (best.baseline.batch_size, best.baseline.dtype) == (
            first.batch_size,
            first.dtype,
        ):
            return "that is the baseline, which is outside the limits or the dtypes asked for"
        return "its gain over the baseline was not proven; the answer above says why"
    brief = [trial for trial in own if trial.purpose not in LONG]
    cause = "it had only brief trials"
    if brief and _charted(theirs) < (1 + VISIBLE_LEAD) * _charted(brief):
        return f"{cause}, and the answer was as fast in those"
    return f"{cause}. If the difference matters, tune again on an idle device"


def _long(visits: list[Trial]) -> list[Trial]:
    return [trial for trial in visits if trial.purpose in LONG and not trial.resumed]


def _charted(visits: list[Trial]) -> float:
    """As charts.js draws it."""
    return statistics.geometric_mean(t.samples_per_second or 0 for t in _long(visits) or visits)
