"""The regression check: did a workload get slower or larger between two reports?"""

from __future__ import annotations

import os
from collections.abc import Iterator

from batchfit._analysis.changes import Side, Thresholds, compare, verdict_of
from batchfit._errors import SpecError
from batchfit._records.changes import Change, Difference, DiffRecord
from batchfit._records.recommendation import Recommendation
from batchfit._render import diffs
from batchfit._reports.differences import differences
from batchfit._reports.files import read_report
from batchfit._reports.report import Report
from batchfit._units import parse_number, parse_share

_Source = Report | str | os.PathLike[str]
_NO_FAULT_OF_THE_CODE = ("time_limit", "interrupted", "no_node", "download_failed")
_CHECK = "both in alternation, with `batchfit check --against REF`."


class Diff(DiffRecord):
    """What changed between two versions. `print` shows it as `batchfit diff` does."""

    def to_markdown(self) -> str:
        """For a pull request's comment."""
        return diffs.as_markdown(self)

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def __str__(self) -> str:
        return diffs.as_text(self)


def diff(
    before: _Source,
    after: _Source,
    *,
    max_slowdown: float | str | None = "10%",
    max_memory_growth: float | str | None = "10%",
) -> Diff:
    """Compare two reports of one workload, best made with `tune(batch_size=N)`.

    Example:
        >>> assert (found := diff("before.json", "after.json")).passed, found.summary

    Args:
        before: A report, or its JSON file.
        after: The same, after the change.
        max_slowdown: By what share throughput may fall, as `0.1` or `10%`; None for any.
        max_memory_growth: By what share peak memory may grow; None for any.

    Raises:
        SpecError: A file is no report, `before` has no answer, or a threshold is no share.
    """
    thresholds = thresholds_of(max_slowdown, max_memory_growth)
    then, now = (r if isinstance(r, Report) else read_report(r) for r in (before, after))
    if then.recommendation is None:
        raise SpecError([("before", f"has no answer to compare with ({_cause(then)}); tune again")])
    if now.recommendation is None and (not now.error or now.error.code in _NO_FAULT_OF_THE_CODE):
        summary = f"Could not tell: the later job has no answer ({_cause(now)}). Tune again."
        return Diff(verdict="undecided", summary=summary, changes=[], differences=[], cautions=[])
    pairs = list(_pairs(then, now))
    others = list(differences(then, now))
    compared = [compare(*pair, thresholds) for pair in pairs]
    found = [change for one in compared for change in one.changes]
    lacking = [diffs.one_sided(figure) for one in compared for figure in one.one_sided]
    unconfirmed = list(dict.fromkeys(_unconfirmed(pairs)))
    obstacles = [*unconfirmed, *dict.fromkeys(lacking)]
    # An answer that was not confirmed proves no regression either.
    verdict = "undecided" if unconfirmed else verdict_of(found, obstacles)
    next_step = (
        f"{'Tune again with a longer --time, or measure' if obstacles else 'Measure'} {_CHECK}"
    )
    lost = _lost(then, now)
    return Diff(
        verdict="regressed" if lost else verdict,
        summary=lost or _other_model(others) + diffs.summary(verdict, found, obstacles, next_step),
        changes=found,
        differences=[*_settings(pairs), *others],
        cautions=list(dict.fromkeys(_cautions(pairs, found, others))),
    )


def thresholds_of(slowdown: float | str | None, memory_growth: float | str | None) -> Thresholds:
    return Thresholds(
        _threshold("max_slowdown", slowdown), _threshold("max_memory_growth", memory_growth)
    )


def _threshold(key: str, value: float | str | None) -> float | None:
    try:
        if isinstance(value, str) and (text := value.strip()).endswith("%") and text[0] != "-":
            return parse_number(text[:-1]) / 100  # memory may more than double
        return None if value is None else parse_share(value)
    except ValueError as error:
        raise SpecError([(key, str(error))]) from None


def _cause(report: Report) -> str:
    return report.error.message.partition("\n")[0] if report.error else "it was cancelled"


def _answers(report: Report) -> dict[tuple[str, str | None, str], Recommendation]:
    found = report.devices or filter(None, [report.recommendation])
    return {(best.device.partition(":")[0], best.device_name, best.runtime): best for best in found}


def _pairs(before: Report, after: Report) -> Iterator[tuple[Side, Side]]:
    """Each device with itself, or else the two answers."""
    then, now = _answers(before), _answers(after)
    pairs = [(then[place], now[place]) for place in then if place in now]
    if not pairs and before.recommendation and after.recommendation:
        pairs = [(before.recommendation, after.recommendation)]
    for old, new in pairs:
        yield Side(old, before.trials), Side(new, after.trials)


def _lost(before: Report, after: Report) -> str | None:
    if after.recommendation is None:
        return f"Regression: the later job has no answer ({_cause(after)})."
    failures = [
        [warning.message for warning in report.warnings if warning.code == "device_failed"]
        for report in (before, after)
    ]
    return f"Regression: {failures[1][-1]}" if len(failures[1]) > len(failures[0]) else None


def _other_model(others: list[Difference]) -> str:
    """Another name alone may be a file that was moved."""
    by_key = {difference.key: difference for difference in others}
    if not (source := by_key.get("model.source")) or "parameters" not in by_key:
        return ""
    return f"These are different models, {source.before} and {source.after}. "


def _settings(pairs: list[tuple[Side, Side]]) -> Iterator[Difference]:
    for old, new in pairs:
        if old.point != new.point:
            then, now = (f"{s.point.batch_size} in {s.point.variant}" for s in (old, new))
            key = f"batch size on {new.best.device}"
            yield Difference(kind="setting", key=key, before=then, after=now)


def _unconfirmed(pairs: list[tuple[Side, Side]]) -> Iterator[str]:
    for pair in pairs:
        for name, best in zip(("earlier", "later"), (side.best for side in pair), strict=True):
            if not best.confirmed or best.verdict == "inconclusive":
                yield f"the {name} job ended before its answer was confirmed"


def _cautions(
    pairs: list[tuple[Side, Side]], found: list[Change], others: list[Difference]
) -> Iterator[str]:
    for pair in pairs:
        for name, best in zip(("earlier", "later"), (side.best for side in pair), strict=True):
            if not best.quiet:
                yield f"Other processes used the device during the {name} job."
        if pair[0].best.estimated != pair[1].best.estimated:
            yield "Only one of the jobs had the time for a full call; raise `limits.time`."
        if pair[0].point != pair[1].point:
            yield "The answers are different settings. To compare one, tune with --batch-size."
    if any(d.kind == "machine" and d.key in ("device", "threads") for d in others):
        yield "The hardware differs, so the change need not come from the code."
    if any(change.interval is None and change.threshold is not None for change in found):
        yield "A report has too few runs for an interval, so it cannot prove a small change."
