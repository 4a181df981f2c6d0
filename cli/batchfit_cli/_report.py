"""Prints a report."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from batchfit import BatchfitError, Report, Trial
from batchfit._analysis.rule_of_thumb import rates_by_size
from batchfit._render import rows, tables
from batchfit._render.peak import why_not_the_peak
from batchfit._render.snippets import parse_target
from batchfit._reports.resources import Job
from batchfit._units import format_rate
from batchfit_cli import _display
from batchfit_cli._display import text
from batchfit_cli._options import Format

_BAR_CELLS = 36


class OutputOptions:
    """The format, snippet and page asked for, checked before a job starts, not after it."""

    def __init__(self, output: Format, snippet: str | None, html: str | None) -> None:
        if snippet and output in (Format.json, Format.csv):
            raise BatchfitError(f"{output} output holds only the report; leave out --snippet")
        if html and (Path(html).is_dir() or not os.access(Path(html).absolute().parent, os.W_OK)):
            raise BatchfitError(
                f"--html: {html} cannot be written; name a file in an existing folder"
            )
        self.output, self.snippet, self._html = output, snippet and parse_target(snippet), html

    def write_page(self, report: Report) -> None:
        try:
            if self._html:
                Path(self._html).write_text(report.to_html(), encoding="utf-8")
        except OSError as error:
            raise BatchfitError(f"{self._html} cannot be written: {error.strerror}") from None


def print_report(report: Report, options: OutputOptions) -> None:
    if options.output == Format.json:
        _display.print_json(report.model_dump(mode="json"))
    elif options.output == Format.csv:
        sys.stdout.write(tables.trials_csv(report.spec, report.trials))
    elif options.output == Format.markdown:
        _display.print_plain(tables.report_markdown(report))
    else:
        _print_text(report)
    if options.snippet and report.recommendation:
        code = report.snippet(options.snippet)
        print(
            f"\n```python\n{code}```" if options.output == Format.markdown else f"\n{code.rstrip()}"
        )
    if report.error:
        _display.print_error(report.error.message)


def print_open_job(job: Job, trials: Sequence[Trial], output: Format) -> None:
    if output == Format.csv:
        sys.stdout.write(tables.trials_csv(job.spec, trials))
        return
    _display.print_plain(
        f"Job {job.id} is {job.status}{f' ({job.detail})' if job.detail else ''}.\n\n"
    )
    if trials:
        cells = [row.cells for row in rows.trial_rows(trials)]
        _display.print_rows(rows.TRIAL_HEADINGS, cells, output, rows.NUMERIC_COLUMNS)


def _print_text(report: Report) -> None:
    console, best = _display.console(), report.recommendation
    if best or not report.error:
        console.print(text(rows.headline(report), "bold"), soft_wrap=True, end="\n\n")
    if command := rows.command(report):
        console.print(text(f"    {command}", "bold green"), soft_wrap=True, end="\n\n")
    # A job that failed before it measured anything has only its error to show.
    if best or any(trial.peak_memory_bytes for trial in report.trials):
        _display.print_table(console, _trial_table(report))
        _print_chart(console, report)
        _display.print_table(console, _fact_table(report))
    for style, notes in (("green", report.advice), ("yellow", report.warnings)):
        for note in notes:
            console.print()
            line = Text.assemble(text(f"{note.code}: ", style), text(note.message))
            console.print(line, soft_wrap=not console.is_terminal)


def _fact_table(report: Report) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    for section in rows.facts(report).values():
        table.add_row()
        for fact in section:
            table.add_row(text(fact.label), text(fact))
    return table


def _trial_table(report: Report) -> Table:
    table = _display.table(rows.TRIAL_HEADINGS, rows.NUMERIC_COLUMNS)
    for column in table.columns[:-1]:
        column.no_wrap = True
    worded = rows.trial_rows(report.trials, report.recommendation)
    for trial, row in zip(report.trials, worded, strict=True):
        style = "bold green" if row.is_chosen else "" if trial.status == "ok" else "dim"
        table.add_row(*map(text, row.cells), style=style)
    return table


def _print_chart(console: Console, report: Report) -> None:
    """Throughput by batch size, for the recommended dtype and device."""
    if (best := report.recommendation) is None:
        return
    series = rows.series_labels(report.trials)
    label = series(best)
    rates = rates_by_size(
        t for t in report.trials if series(t) == label and t.status != "interrupted"
    )
    if len(rates) < 2:
        return
    # The figures that the sentence quotes come from the longer runs.
    marks = {best.batch_size: rows.mark(best)}
    if best.baseline and best.baseline.dtype == best.dtype and not best.options:
        marks.setdefault(best.baseline.batch_size, "baseline")
        rates[best.baseline.batch_size] = best.baseline.samples_per_second
    rates[best.batch_size] = best.samples_per_second
    block = "█" if console.is_terminal and not console.options.ascii_only else "#"
    own_style = "yellow" if best.verdict == "inconclusive" else "bold green"
    console.print(text(f"\nsamples/s by batch size, {label}"))
    for size, rate in sorted(rates.items()):
        bar = block * max(1, round(_BAR_CELLS * rate / max(rates.values())))
        line = f"{size:>7} {bar} {format_rate(rate)} {marks.get(size, '')}".rstrip()
        console.print(line, style=own_style if size == best.batch_size else "cyan")
    if remark := why_not_the_peak(report):
        console.print(text(remark), soft_wrap=True)
