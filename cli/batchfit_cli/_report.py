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
from batchfit._render import tables as _exports
from batchfit._render.snippets import parse_target
from batchfit._reports.resources import Job
from batchfit._units import format_rate
from batchfit_cli import _display
from batchfit_cli._display import text
from batchfit_cli._options import Format

_BAR_CELLS = 36


class Wishes:
    """How a report is to be given. They are checked before a job starts, not after it."""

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


def print_report(report: Report, wishes: Wishes) -> None:
    if wishes.output == Format.json:
        _display.print_json(report.model_dump(mode="json"))
    elif wishes.output == Format.csv:
        sys.stdout.write(_exports.trials_csv(report.spec, report.trials))
    elif wishes.output == Format.markdown:
        _display.print_plain(_exports.report_markdown(report))
    else:
        _print_text(report)
    if wishes.snippet and report.recommendation:
        code = report.snippet(wishes.snippet)
        print(
            f"\n```python\n{code}```" if wishes.output == Format.markdown else f"\n{code.rstrip()}"
        )
    if report.error:
        _display.print_error(report.error.message)


def print_open_job(job: Job, trials: Sequence[Trial], output: Format) -> None:
    if output == Format.csv:
        sys.stdout.write(_exports.trials_csv(job.spec, trials))
        return
    _display.print_plain(
        f"Job {job.id} is {job.status}{f' ({job.detail})' if job.detail else ''}.\n\n"
    )
    if trials:
        _display.print_rows(
            _exports.TRIAL_HEADINGS, _exports.trial_rows(trials), output, (0, 1, 3, 4, 5)
        )


def _print_text(report: Report) -> None:
    console, best = _display.console(), report.recommendation
    if best:
        console.print(text(best.reason, "bold"), soft_wrap=True, end="\n\n")
    elif report.status == "cancelled":
        console.print("Cancelled before anything could be recommended.")
    # A job that failed before it measured anything has only its error to show.
    if best or any(trial.peak_memory_bytes for trial in report.trials):
        _display.print_table(console, _trial_table(report))
    if best:
        _print_chart(console, report)
        facts = Table.grid(padding=(0, 2))
        facts.add_column(style="bold", no_wrap=True)
        for label, value in _exports.facts(report):
            facts.add_row(label, text(value))
        console.print()
        _display.print_table(console, facts)
    for style, notes in (("green", report.advice), ("yellow", report.warnings)):
        for note in notes:
            console.print()
            line = Text.assemble(text(f"{note.code}: ", style), text(note.message))
            console.print(line, soft_wrap=not console.is_terminal)


def _trial_table(report: Report) -> Table:
    best, table = report.recommendation, _display.table(_exports.TRIAL_HEADINGS, (0, 1, 3, 4, 5))
    for column in table.columns[:-1]:
        column.no_wrap = True
    chosen = best and (str(best.batch_size), _exports.series_of(report.trials, best))
    for trial, row in zip(report.trials, _exports.trial_rows(report.trials), strict=True):
        style = "bold green" if row[1:3] == chosen else "" if trial.status == "ok" else "dim"
        table.add_row(*map(text, row), style=style)
    return table


def _print_chart(console: Console, report: Report) -> None:
    """Throughput by batch size, for the recommended dtype and device."""
    best, trials = report.recommendation, report.trials
    assert best is not None
    label = _exports.series_of(trials, best)
    rates = rates_by_size(trial for trial in trials if _exports.series_of(trials, trial) == label)
    if len(rates) < 2:
        return
    # The figures that the sentence quotes come from the longer runs.
    marks = {best.batch_size: "recommended"}
    if best.baseline and best.baseline.dtype == best.dtype:
        marks.setdefault(best.baseline.batch_size, "baseline")
        rates[best.baseline.batch_size] = best.baseline.samples_per_second
    rates[best.batch_size] = best.samples_per_second
    block = "█" if console.is_terminal and not console.options.ascii_only else "#"
    console.print(text(f"\nsamples/s by batch size, {label}"))
    for size, rate in sorted(rates.items()):
        bar = block * max(1, round(_BAR_CELLS * rate / max(rates.values())))
        line = f"{size:>7} {bar} {format_rate(rate)} {marks.get(size, '')}".rstrip()
        console.print(line, style="bold green" if size == best.batch_size else "cyan")
