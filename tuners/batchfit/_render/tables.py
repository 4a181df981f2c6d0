"""A report as rows and sentences, for the terminal, CSV, Markdown and pages."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from batchfit._descriptor.spec import Spec
from batchfit._records.recommendation import Figure, Recommendation
from batchfit._records.trial import Trial
from batchfit._units import format_bytes, format_duration, format_rate

if TYPE_CHECKING:
    from batchfit._reports.report import Report

TRIAL_HEADINGS = ("#", "batch", "dtype", "samples/s", "memory", "first step", "status", "note")
_PURPOSES = {"finalist": "finalist", "confirm": "confirmation", "baseline": "baseline"}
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
_BOTTLENECKS = {
    "compute": "compute: the arithmetic itself",
    "overhead": "overhead: the fixed cost of each step",
    "memory": "memory: a larger batch would be faster, and does not fit",
    "input": "input: the model waits for data",
    "transfer": "transfer: copying batches to the device",
}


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


def trials_csv(spec: Spec, trials: Sequence[Trial]) -> str:
    rows = [
        (
            spec.name,
            spec.model.source,
            *(getattr(trial, column) for column in _COLUMNS),
            *((trial.latency_ms.p50, trial.latency_ms.p95) if trial.latency_ms else (None, None)),
        )
        for trial in trials
    ]
    return as_csv([("name", "model", *_COLUMNS, "latency_p50_ms", "latency_p95_ms"), *rows])


def as_markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|#~&])", r"\\\1", " ".join(str(text).split()))


def as_markdown_table(rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(as_markdown_text, row)) for row in rows]
    lines.insert(1, ["---"] * len(rows[0]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def report_markdown(report: Report) -> str:
    best, text = report.recommendation, as_markdown_text
    opening = best.reason if best else report.error.message if report.error else "Cancelled."
    blocks = [
        f"## {text(report.spec.name or report.spec.model.source)}\n",
        f"**{text(opening)}**\n",
    ]
    blocks.append("".join(f"- {label}: {text(value)}\n" for label, value in facts(report)))
    blocks += [f"> {text(m.code)}: {text(m.message)}\n" for m in (*report.advice, *report.warnings)]
    blocks.append(as_markdown_table([TRIAL_HEADINGS, *trial_rows(report.trials)]))
    return "\n".join(filter(None, blocks))


def trial_rows(trials: Sequence[Trial]) -> list[tuple[str, ...]]:
    return [_trial_row(trial, series_of(trials, trial)) for trial in trials]


def _trial_row(trial: Trial, series: str) -> tuple[str, ...]:
    notes = [_PURPOSES.get(trial.purpose), (trial.message or "").partition("\n")[0][:100]]
    if trial.latency_ms:
        notes.insert(1, f"p95 {trial.latency_ms.p95:.3g} ms")
    return (
        str(trial.number),
        str(trial.batch_size),
        series,
        format_rate(trial.samples_per_second) if trial.samples_per_second else "-",
        format_bytes(trial.peak_memory_bytes) if trial.peak_memory_bytes else "-",
        "-" if trial.first_step_seconds is None else f"{trial.first_step_seconds:.3f} s",
        trial.status,
        "; ".join(filter(None, notes)),
    )


def series_of(trials: Sequence[Trial], point: Trial | Recommendation) -> str:
    """The dtype, and whatever else tells these trials' curves apart."""
    label = point.dtype
    if len({trial.runtime for trial in trials}) > 1:
        label += f" {point.runtime}"
    if len({(trial.device, trial.device_name) for trial in trials}) > 1:
        label += f" on {point.device_name if ':' in point.device else point.device}"
    return label


def facts(report: Report) -> Iterator[tuple[str, str]]:
    """What explains the answer, each with a label. What was not measured is left out."""
    if (best := report.recommendation) is None:
        return
    if len(report.devices) > 1:
        for other in report.devices:
            rate, size = format_rate(other.samples_per_second), other.batch_size
            yield (
                "Best",
                f"{series_of(report.trials, other)}: {rate} samples/s at batch size {size}",
            )
    found_facts = {
        "Limited by": _BOTTLENECKS.get(best.bottleneck or ""),
        "A step": _step(best),
        "Rule of thumb": _rule_of_thumb(best),
        "Arithmetic": _arithmetic(best),
        "Energy": best.joules_per_sample and f"{best.joules_per_sample:.3g} J a sample",
        "An epoch": best.seconds_per_epoch and format_duration(best.seconds_per_epoch),
        "Cost": _cost(best),
        "Compiling": best.compile_seconds and format_duration(best.compile_seconds),
    }
    if report.workload and report.workload.weights != "own":
        found_facts["Weights"] = f"{report.workload.weights}, also in the numerics check"
    yield from ((label, value) for label, value in found_facts.items() if value)


def _milliseconds(value: float) -> str:
    return f"{format_rate(value)} ms"


def _step(best: Recommendation) -> str | None:
    if (step := best.step) is None:
        return None
    parts = {
        "waiting for data": step.data_wait_ms,
        "copying": step.transfer_ms,
        "computing": step.compute_ms,
    }
    texts = [
        ", ".join(f"{_milliseconds(ms)} {name}" for name, ms in parts.items() if ms is not None)
    ]
    if step.end_to_end_samples_per_second:
        texts.append(f"{format_rate(step.end_to_end_samples_per_second)} samples/s end to end")
    shares = {"host CPU": step.host_cpu_share, "device": step.device_utilization}
    return "; ".join(
        texts + [f"{name} {s:.0%} busy" for name, s in shares.items() if s is not None]
    )


def _rule_of_thumb(best: Recommendation) -> str | None:
    if (rule := best.rule_of_thumb) is None:
        return None

    def basis(*figures: Figure) -> str:
        return "(measured)" if all(f.basis == "measured" for f in figures) else "(extrapolated)"

    texts = []
    for fixed, each, show in (
        (rule.step_ms, rule.sample_ms, _milliseconds),
        (rule.fixed_memory_bytes, rule.sample_memory_bytes, format_bytes),
    ):
        if fixed and each:
            texts.append(f"{show(fixed.value)} + {show(each.value)} a sample {basis(fixed, each)}")
    if size := rule.efficient_batch_size:
        texts.append(f"90% of peak speed from batch size {size.value:,} {basis(size)}")
    if size := rule.largest_batch_size:
        texts.append(f"{size.value:,} fit {basis(size)}")
    return "; ".join(texts)


def _arithmetic(best: Recommendation) -> str | None:
    if (flops := best.flops) is None:
        return None
    unit, name = (1e12, "TFLOP/s") if flops.per_second >= 1e12 else (1e9, "GFLOP/s")
    text, percent = f"{format_rate(flops.per_second / unit)} {name}", 100 * (flops.share or 0)
    share = f"{percent:.0f}%" if percent >= 1 else "under 1%"
    return f"{text}, {share} of a matrix product's peak here" if percent else text


def _cost(best: Recommendation) -> str | None:
    if best.cost_per_million_samples is None:
        return None
    epoch = (
        "" if best.cost_per_epoch is None else f" and {format_rate(best.cost_per_epoch)} an epoch"
    )
    price = f"at {best.price_per_hour:g} an hour"
    return f"{format_rate(best.cost_per_million_samples)} a million samples{epoch}, {price}"
