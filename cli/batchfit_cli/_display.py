"""What the terminal shows. Users' text is printed as text: no markup, no control characters."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from batchfit._render.progress import printable
from batchfit._render.tables import as_csv, as_markdown_table, as_markdown_text
from batchfit._reports.comparison import is_sound
from batchfit._reports.places import device_labels, rank_count
from batchfit._reports.resources import Ranked
from batchfit._units import format_bytes, format_rate
from batchfit_cli._options import Format

if TYPE_CHECKING:
    from batchfit import Comparison, Device, Recommendation
    from batchfit._reports.resources import Job
    from batchfit._tuning.doctor import Examination

_ASCII_HEAD = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 240
    return made


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def table(headings: Sequence[str], numeric: Iterable[int] = ()) -> Table:
    lines = box.SIMPLE_HEAD if sys.stdout.isatty() else _ASCII_HEAD
    made = Table(*headings, box=lines, show_edge=False, pad_edge=False, collapse_padding=True)
    for index in numeric:
        made.columns[index].justify = "right"
    return made


def print_table(shown: Console, rows: Table) -> None:
    """Without the spaces that pad each row to the table's width."""
    with shown.capture() as capture:
        shown.print(rows)
    shown.file.write(re.sub(r"(?m) +$", "", capture.get()))


def print_rows(
    headings: Sequence[str],
    rows: Sequence[Sequence[object]],
    output: Format,
    numeric: Iterable[int] = (),
) -> None:
    """CSV keeps numbers as they are; the others round them for reading."""
    if output == Format.csv:
        sys.stdout.write(as_csv([headings, *rows]))
        return
    cells = [
        [format_rate(v) if isinstance(v, float) else "-" if v is None else v for v in row]
        for row in rows
    ]
    if output == Format.markdown:
        print_plain(as_markdown_table([headings, *cells]))
        return
    made = table(headings, numeric)
    for row in cells:
        made.add_row(*map(text, row))
    print_table(console(), made)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_plain(value: str) -> None:
    sys.stdout.write(printable(value))


def print_error(message: str) -> None:
    console(stderr=True).print(Text.assemble(("error: ", "red"), text(message)), soft_wrap=True)


def print_devices(devices: Sequence[Device]) -> None:
    rows = [
        (
            device.id,
            device.name,
            *(
                size and format_bytes(size)
                for size in (device.free_memory_bytes, device.total_memory_bytes)
            ),
            f"{device.framework} {device.framework_version}",
            ", ".join(
                dtype + (" (emulated)" if how == "emulated" else "")
                for dtype, how in device.dtypes.items()
            ),
        )
        for device in devices
    ]
    print_rows(
        ("device", "name", "free", "total", "framework", "dtypes"), rows, Format.text, (2, 3)
    )


def print_examination(examination: Examination) -> None:
    shown, device = console(), examination.device
    shown.print(
        text(f"{device.id}: {device.name}, {device.framework} {device.framework_version}", "bold")
    )
    grid = Table.grid(padding=(0, 2))
    for check in examination.checks:
        verdict = Text("ok", "green") if check.ok else Text("FAILED", "red")
        grid.add_row(verdict, check.name, text(check.detail))
    print_table(shown, grid)
    if not examination.cards and device.kind == "cpu":
        shown.print("\nNo driver shows a GPU on this machine.")
    for cards in examination.cards:
        driver = f" (driver {cards.driver})" if cards.driver else ""
        shown.print(text(f"\n{', '.join(cards.names)}{driver}", "bold"), soft_wrap=True)
        for use in cards.frameworks:
            line = f"  {use.framework} lists {use.listed} of {len(cards.names)}. {use.cause or ''}"
            # Unwrapped, so that a command in it can be copied.
            shown.print(text(line.rstrip(), ("yellow" if use.is_fault else "")), soft_wrap=True)


def print_jobs(jobs: Sequence[Job], output: Format) -> None:
    if output == Format.json:
        print_json([job.model_dump(mode="json") for job in jobs])
        return
    rows = [
        (
            job.id[:8] if output == Format.text else job.id,
            job.status,
            job.spec.name or job.spec.model.source,
            job.device,
            *_answer_cells(job.recommendation, output),
            f"{job.created_at.astimezone():%Y-%m-%d %H:%M}",
            *_memory_and_doubts(job.recommendation, output),
        )
        for job in jobs
    ]
    headings = ("id", "status", "job", "device", "batch", "dtype", "samples/s", "created")
    print_rows((*headings, "memory", "note"), rows, output, (4, 6, 8))


def _memory_and_doubts(best: Recommendation | None, output: Format) -> tuple[object, str]:
    if best is None or best.verdict == "inconclusive":
        return None, ""
    peak = best.peak_memory_bytes
    doubts = (
        ("unconfirmed" if not best.confirmed else ""),
        ("busy device" if not best.quiet else ""),
    )
    memory = peak if output == Format.csv else peak and format_bytes(peak)
    rate = f"learning rate {best.learning_rate:g}" if best.learning_rate else ""
    fed = best.loader and best.loader.samples_per_second
    end_to_end = f"{format_rate(fed)} end to end" if fed else ""
    return memory, ", ".join(
        filter(None, (rate, rank_count(best).lstrip(", "), end_to_end, *doubts))
    )


def _answer_cells(best: Recommendation | None, output: Format) -> tuple[object, ...]:
    """An inconclusive result names no setting, and a CSV's column of numbers holds no word."""
    if best and best.verdict != "inconclusive":
        return best.batch_size, best.dtype, best.samples_per_second
    return "inconclusive" if best and output != Format.csv else None, None, None


def _doubt(row: Ranked) -> str:
    if row.result.verdict == "inconclusive":
        return " (inconclusive)"
    if not is_sound(row.result):
        return " (doubtful)"
    return "" if row.can_win else " (a race)"


def print_comparisons(comparisons: Sequence[Comparison], output: Format, names_jobs: bool) -> None:
    """`names_jobs` where they were given one by one, as files or ids."""
    if output == Format.json:
        print_json([comparison.model_dump(mode="json") for comparison in comparisons])
        return
    headings = (
        "speed rank",
        "device",
        "batch",
        "dtype",
        "samples/s",
        "per hour",
        "per million",
        "cost rank",
    )
    label = device_labels(row.result for comparison in comparisons for row in comparison.rows)
    groups = [
        (
            (comparison.model, comparison.mode, comparison.workload_id),
            [
                (
                    row.rank_by_throughput,
                    label(row.result) + rank_count(row.result) + _doubt(row),
                    row.result.batch_size,
                    row.result.dtype
                    + (f" {row.result.runtime}" if row.result.runtime != "native" else ""),
                    row.samples_per_second,
                    row.price_per_hour,
                    row.cost_per_million_samples,
                    row.rank_by_cost,
                )
                for row in comparison.rows
            ],
        )
        for comparison in comparisons
    ]
    if output == Format.csv:
        rows = [(*about, *row) for about, own in groups for row in own]
        print_rows(("model", "mode", "workload", *headings), rows, output)
        return
    for index, ((model, mode, workload), own) in enumerate(groups):
        results = [row.result for row in comparisons[index].rows]
        labels = dict.fromkeys(r.job_id if names_jobs else r.name for r in results)
        title = f"{model}, {mode} ({', '.join(filter(None, labels)) or f'workload {workload}'})"
        print_plain(
            ("\n" if index else "")
            + f"{as_markdown_text(title) if output == Format.markdown else title}\n\n"
        )
        print_rows(headings, own, output, (0, 2, 4, 5, 6, 7))
