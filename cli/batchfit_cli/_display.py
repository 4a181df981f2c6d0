"""What the terminal shows. Users' text is printed as text: no markup, no control characters."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from batchfit._units import format_bytes, format_rate

if TYPE_CHECKING:
    from batchfit import Report, Spec, Trial
    from batchfit._doctor import Examination
    from batchfit._report import Device

_PURPOSES = {"finalist": "finalist", "confirm": "confirmation", "baseline": "baseline"}


def _console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    return console


def _text(value: object, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(value)), style)


def _table(headings: Sequence[str], numeric: Iterable[int] = ()) -> Table:
    table = Table(
        *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for index in numeric:
        table.columns[index].justify = "right"
    return table


def _print_table(console: Console, table: Table) -> None:
    """Without the spaces that pad each row to the table's width."""
    with console.capture() as capture:
        console.print(table)
    console.file.write(re.sub(r"(?m) +$", "", capture.get()))


def _bytes(size: int | None) -> str:
    return format_bytes(size) if size else "-"


class Progress:
    """On standard error: a line that updates on a terminal, and a line per trial elsewhere."""

    def __init__(self, spec: Spec) -> None:
        self._console = _console(stderr=True)
        columns = (
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        # Redrawing often would take processor time from what is being measured.
        self._live = progress.Progress(
            *columns,
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        self._task = self._live.add_task(f"loading {spec.model.source}")

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._live.stop()

    def add(self, trial: Trial) -> None:
        line = f"trial {trial.number}: batch {trial.batch_size} {trial.dtype}, {trial.status}"
        if trial.samples_per_second:
            line += f", {format_rate(trial.samples_per_second)} samples/s"
        if trial.peak_memory_bytes:
            line += f", {format_bytes(trial.peak_memory_bytes)}"
        self._live.update(self._task, description=line)
        if not self._console.is_terminal:
            self._console.print(line)


def print_report(report: Report) -> None:
    console, best = _console(), report.recommendation
    if best:
        console.print(_text(best.reason, "bold"), soft_wrap=True)
        if report.workload and (weights := report.workload.weights) != "own":
            console.print(f"Measured and checked with {weights} weights.", style="dim")
        console.print()
    elif report.status == "cancelled":
        console.print("Cancelled before anything could be recommended.")
    # A job that failed before it measured anything has only its error to show.
    if best or any(trial.peak_memory_bytes for trial in report.trials):
        _print_table(console, _trial_table(report))
    for warning in report.warnings:
        console.print()
        console.print(Text.assemble((f"{warning.code}: ", "yellow"), _text(warning.message)))


def _trial_table(report: Report) -> Table:
    best = report.recommendation
    headings = ("#", "batch", "dtype", "samples/s", "memory", "first step", "status", "note")
    table = _table(headings, numeric=(0, 1, 3, 4, 5))
    for column in table.columns[:-1]:
        column.no_wrap = True
    for trial in report.trials:
        notes = [_PURPOSES.get(trial.purpose), (trial.message or "").partition("\n")[0][:100]]
        if trial.latency_ms:
            notes.insert(1, f"p95 {trial.latency_ms.p95:.3g} ms")
        is_best = best and (best.batch_size, best.dtype) == (trial.batch_size, trial.dtype)
        table.add_row(
            str(trial.number),
            str(trial.batch_size),
            trial.dtype,
            format_rate(trial.samples_per_second) if trial.samples_per_second else "-",
            _bytes(trial.peak_memory_bytes),
            "-" if trial.first_step_seconds is None else f"{trial.first_step_seconds:.3f} s",
            trial.status,
            _text("; ".join(filter(None, notes))),
            style="bold green" if is_best else "" if trial.status == "ok" else "dim",
        )
    return table


def print_devices(devices: Sequence[Device]) -> None:
    table = _table(("device", "name", "free", "total", "framework", "dtypes"), numeric=(2, 3))
    for device in devices:
        marks = {"emulated": " (emulated)"}
        table.add_row(
            device.id,
            _text(device.name),
            _bytes(device.free_memory_bytes),
            _bytes(device.total_memory_bytes),
            f"{device.framework} {device.framework_version}",
            ", ".join(dtype + marks.get(how, "") for dtype, how in device.dtypes.items()),
        )
    _print_table(_console(), table)


def print_examination(examination: Examination) -> None:
    console, device = _console(), examination.device
    title = f"{device.id}: {device.name}, {device.framework} {device.framework_version}"
    console.print(_text(title, "bold"))
    table = Table.grid(padding=(0, 2))
    for check in examination.checks:
        verdict = Text("ok", "green") if check.ok else Text("FAILED", "red")
        table.add_row(verdict, check.name, _text(check.detail))
    _print_table(console, table)


def print_error(message: str) -> None:
    _console(stderr=True).print(Text.assemble(("error: ", "red"), _text(message)), soft_wrap=True)
