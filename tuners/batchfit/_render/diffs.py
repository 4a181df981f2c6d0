"""A regression check in words, as text and as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from batchfit._records.changes import Change, DiffRecord, Outcome
from batchfit._render.progress import printable
from batchfit._render.tables import as_markdown_table, as_markdown_text
from batchfit._units import format_bytes, format_rate

_Table = list[tuple[str, ...]]
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "samples_per_second": ("samples/s", format_rate),
    "end_to_end_samples_per_second": ("samples/s with your loader", format_rate),
    "peak_memory_bytes": ("peak memory", format_bytes),
    "latency_p50_ms": ("p50 latency, ms", format_rate),
    "latency_p95_ms": ("p95 latency, ms", format_rate),
}


def summary(
    verdict: Outcome, changes: Sequence[Change], obstacles: Sequence[str], next_step: str
) -> str:
    """`obstacles` are clauses, and `next_step` is what would settle an undecided verdict."""

    def clauses(finding: str) -> list[str]:
        return [
            f"{_label(c, changes)} {'fell' if c.change < 0 else 'rose'} by {abs(c.change):.1%}"
            + (f" ({_bounds(c)})" if c.interval else " in a single run")
            + f", where {100 * (c.threshold or 0):g}% is allowed"
            for c in changes
            if c.finding == finding
        ]

    if verdict == "regressed":
        return f"Regression: {'; '.join(clauses('regressed'))}."
    if verdict == "passed":
        return "No regression."
    return f"Could not tell: {'; '.join([*obstacles, *clauses('unclear')])}. {next_step}"


def one_sided(figure: str) -> str:
    return f"only one side has a figure for {_FIGURES[figure][0]}"


def brief(changes: Sequence[Change]) -> str:
    """For a line of progress."""
    return ", ".join(
        f"{_label(c, changes)} {c.change:+.1%}" + (f" ({_bounds(c)})" if c.interval else "")
        for c in changes
    )


def as_text(diff: DiffRecord) -> str:
    blocks = [diff.summary, *map(_aligned, _tables(diff)), "\n".join(diff.cautions)]
    return printable("\n\n".join(filter(None, blocks)))


def as_markdown(diff: DiffRecord) -> str:
    return "\n".join(
        [
            f"**{as_markdown_text(diff.summary)}**\n",
            *map(as_markdown_table, _tables(diff)),
            *map(_quoted, diff.cautions),
        ]
    )


def _quoted(text: str) -> str:
    """A traceback keeps its lines."""
    return "  \n".join(f"> {as_markdown_text(line)}" for line in text.splitlines()) + "\n"


def _tables(diff: DiffRecord) -> list[_Table]:
    figures: _Table = [("figure", "before", "after", "change", "95% interval", "finding")]
    for c in diff.changes:
        then, now = map(_FIGURES[c.figure][1], (c.before, c.after))
        finding = c.finding if c.interval or c.finding in ("regressed", "unclear") else "-"
        figures.append(
            (_label(c, diff.changes), then, now, f"{c.change:+.1%}", _bounds(c) or "-", finding)
        )
    others: _Table = [("what differs", "before", "after")]
    others += [(f"{d.kind}: {d.key}", d.before, d.after) for d in diff.differences]
    return [table for table in (figures, others) if len(table) > 1]


def _label(change: Change, changes: Sequence[Change]) -> str:
    return (
        _FIGURES[change.figure][0]
        + (f" at batch size {change.batch_size}" if change.batch_size else "")
        + (
            f" on {change.device}"
            if any(other.device != change.device for other in changes)
            else ""
        )
    )


def _bounds(change: Change) -> str:
    return " to ".join(f"{bound:+.1%}" for bound in change.interval or ())


def _aligned(table: _Table) -> str:
    rows = [[" ".join(cell.split()) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
