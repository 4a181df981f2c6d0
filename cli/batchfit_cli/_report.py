"""Prints a report."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

from batchfit import BatchfitError, Report, Trial
from batchfit._descriptor.source_hints import DESCRIPTORS
from batchfit._render import rows, summary, tables
from batchfit._render.bar_chart import chart
from batchfit._render.facts import Line
from batchfit._render.patches import patch_lines
from batchfit._render.remedies import as_flags, as_keys, reworded
from batchfit._render.snippets import parse_target
from batchfit._reports.resources import Job
from batchfit_cli import _display
from batchfit_cli._display import text
from batchfit_cli._options import Format


class OutputOptions:
    """The format, snippet and page asked for, checked before a job starts, not after it."""

    def __init__(
        self,
        output: Format,
        snippet: str | None,
        html: str | None,
        is_verbose: bool,
        source: str | None = None,
    ) -> None:
        """`source` is what was typed for the job: remedies name keys only for a descriptor."""
        if snippet and output in (Format.json, Format.csv):
            raise BatchfitError(f"{output} output holds only the report; leave out --snippet")
        if html and (Path(html).is_dir() or not os.access(Path(html).absolute().parent, os.W_OK)):
            raise BatchfitError(
                f"--html: {html} cannot be written; name a file in an existing folder"
            )
        self.output, self.snippet, self._html = output, snippet and parse_target(snippet), html
        self.is_verbose = is_verbose
        self.reword = as_keys if source and source.lower().endswith(DESCRIPTORS) else as_flags

    def write_page(self, report: Report) -> None:
        try:
            if self._html:
                Path(self._html).write_text(report.to_html(), encoding="utf-8")
        except OSError as error:
            raise BatchfitError(f"{self._html} cannot be written: {error.strerror}") from None


def print_report(report: Report, options: OutputOptions, apply: str = "batchfit apply") -> None:
    """`apply` is the command that applies its patch."""
    shown = reworded(report, options.reword)
    if options.output == Format.json:
        _display.print_json(report.model_dump(mode="json"))
    elif options.output == Format.csv:
        sys.stdout.write(tables.trials_csv(report.spec, report.trials, report))
    elif options.output == Format.markdown:
        _display.print_plain(tables.report_markdown(shown, apply))
    else:
        _print_text(shown, options.is_verbose, apply)
    if options.snippet and report.recommendation:
        code = report.snippet(options.snippet)
        print(
            f"\n```python\n{code}```" if options.output == Format.markdown else f"\n{code.rstrip()}"
        )
    if shown.error:
        _display.print_error(shown.error.message)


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


def _print_text(report: Report, is_verbose: bool, apply: str) -> None:
    console = _display.console()
    block = "█" if console.is_terminal and not console.options.ascii_only else "#"
    if not is_verbose:
        _print_paragraphs(console, summary.summary(report, "--verbose", apply, block))
        return
    patch = patch_lines(report.recommendation, apply)
    _print_paragraphs(console, [summary.verdict(report), patch, summary.to_paste(report)])
    # A job that failed before it measured anything has only its error to show.
    if report.recommendation or any(trial.peak_memory_bytes for trial in report.trials):
        console.print()
        _display.print_table(console, _trial_table(report))
        console.print()
        _print_paragraphs(console, [chart(report, block)])
        _display.print_table(console, _fact_table(report))
    for note in (*report.advice, *report.warnings):
        console.print()
        _print_paragraphs(console, [[summary.note_line(report, note)]])


def _print_paragraphs(console: Console, paragraphs: Sequence[Sequence[Line]]) -> None:
    for index, paragraph in enumerate(filter(None, paragraphs)):
        if index:
            console.print()
        for line in paragraph:
            # What is indented is to be pasted, so it must stay on one line.
            is_whole = not console.is_terminal or line.text.startswith(" ")
            console.print(text(*line), soft_wrap=is_whole)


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
