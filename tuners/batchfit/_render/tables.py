"""A report as CSV and as Markdown."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

from batchfit._descriptor.spec import Spec
from batchfit._records.option_words import option_words
from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render.patches import markdown_blocks
from batchfit._render.rows import TRIAL_HEADINGS, command, facts, headline, title, trial_rows
from batchfit._render.views import view_of

_COLUMNS = (
    "number",
    "batch_size",
    "dtype",
    "device",
    "device_name",
    "runtime",
    "purpose",
    "status",
    "samples_per_second",
    "peak_memory_bytes",
    "first_step_seconds",
    "compile_seconds",
    "message",
)


def as_csv(rows: Sequence[Sequence[object]]) -> str:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""

    def safe(value: object) -> object:
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
            else value
        )

    out = io.StringIO()
    csv.writer(out).writerows([map(safe, row) for row in rows])
    return out.getvalue()


def trials_csv(spec: Spec, trials: Sequence[Trial], report: ReportRecord | None = None) -> str:
    """A job that is still running has no report."""
    view = view_of(report._question() if report else spec)
    best = report.recommendation if report else None
    rows = [
        (
            spec.name,
            spec.model.source,
            *(getattr(trial, column) for column in _COLUMNS),
            *((trial.latency_ms.p50, trial.latency_ms.p95) if trial.latency_ms else (None, None)),
            " ".join(option_words(trial.options)),
            *view.cells(trial),
            *view.answer_cells(trial, best).values(),
        )
        for trial in trials
    ]
    headings = ("name", "model", *_COLUMNS, "latency_p50_ms", "latency_p95_ms", "options")
    more = view.answer_cells(trials[0], None) if trials else {}
    return as_csv([(*headings, *view.columns, *more), *rows])


def as_markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#~&])", r"\\\1", " ".join(str(text).split()))


def as_markdown_table(rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(as_markdown_text, row)) for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def report_markdown(report: ReportRecord, apply: str = "batchfit apply") -> str:
    """`apply` is the call that applies its patch."""
    text = as_markdown_text
    blocks = [f"## {text(title(report.spec))}\n", f"**{text(headline(report))}**\n"]
    blocks += markdown_blocks(report.recommendation, apply)
    if line := command(report):
        # No text can end an indented block.
        blocks.append("".join(f"    {part}\n" for part in line.splitlines()))
    blocks += [f"> {text(m.code)}: {text(m.message)}\n" for m in (*report.advice, *report.warnings)]
    for section, own in facts(report).items():
        blocks += [f"### {section}\n", "".join(f"- {text(f.label)}: {text(f)}\n" for f in own)]
    rows = [row.cells for row in trial_rows(report.trials)]
    return "\n".join([*blocks, as_markdown_table([TRIAL_HEADINGS, *rows])])
