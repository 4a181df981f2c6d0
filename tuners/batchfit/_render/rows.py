"""A report in words: the headline, facts and trial rows that every display shows."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.option_words import option_words
from batchfit._records.recommendation import Figure, Recommendation, RuleOfThumb
from batchfit._records.report import ReportRecord
from batchfit._records.trial import Trial
from batchfit._render import notes, option_rows, race_rows, rank_rows, whole_run
from batchfit._render.facts import Fact, as_milliseconds, as_percent, as_seconds, gain_fact, shown
from batchfit._render.views import view_of
from batchfit._secrets.arguments import mask_command
from batchfit._units import counted, format_bytes, format_rate

TRIAL_HEADINGS = ("#", "batch", "dtype", "samples/s", "memory", "first step", "status", "note")
NUMERIC_COLUMNS = (0, 1, 3, 4, 5)
_PURPOSES = {
    "finalist": "finalist",
    "confirm": "confirmation",
    "baseline": "baseline",
    "comparison": "comparison with the baseline",
    "recheck": "recheck of a size that worked",
    "option": "run against an option",
    "repeat": "repeat in a new process",
    "whole_run": "run to the end, skipping steps",
}
_VERDICTS = {
    "use": "Batch size to use",
    "keep": "Batch size to keep",
    "inconclusive": "Best so far",
}
_SOURCES = {
    "stated": "as you stated",
    "observed": "what you run now",
    "assumed": "assumed; give yours as --baseline or baseline.batch_size",
}
_BOTTLENECKS = {
    "compute": "the arithmetic itself",
    "overhead": "the fixed cost of each step",
    "memory": "a larger batch would be faster, and does not fit",
    "input": "the model waits for data",
    "transfer": "copying batches to the device",
}


@dataclass(frozen=True)
class TrialCells:
    """A trial's cells, its curve, and whether it ran the recommended setting."""

    cells: tuple[str, ...]
    series: str
    is_chosen: bool


def title(spec: Spec) -> str:
    return spec.name or spec.model.source


def headline(report: ReportRecord) -> str:
    """The answer, with whatever undermines it."""
    return " ".join(filter(None, headline_parts(report)))


def headline_parts(report: ReportRecord) -> tuple[str, str, str]:
    """Its first sentence, the others, and the doubts."""
    if best := report.recommendation:
        warnings = unsaid_warnings(report)
        if best.verdict == "use" and best.speedup_interval and best.speedup_interval[0] > 1:
            # The interval holds that noise, and the gain is proven in spite of it.
            warnings = [warning for warning in warnings if warning.code != "noisy"]
        *others, last = notes.ranked(warnings).doubts or [""]
        doubts = ", ".join(others) + (", and " if others else "") + last
        lead, rest = whole_run.lead(best), best.reason
        if lead is None:
            # Up to the figures, or else to the first full stop.
            lead, rest = [*re.split(r"(?<=[.:])(?<!^Inconclusive:) ", rest, maxsplit=1), ""][:2]
        return lead, rest, doubts and f"But {doubts}."
    if report.error:
        return report.error.message, "", ""
    return "Cancelled before anything could be recommended.", "", ""


def unsaid_warnings(report: ReportRecord) -> list[Message]:
    """Without those that an inconclusive answer's sentence already gives."""
    best = report.recommendation
    said = ("time_limit", "unconfirmed") if best and best.verdict == "inconclusive" else ()
    return [warning for warning in report.warnings if warning.code not in said]


def command(report: ReportRecord, with_secrets: bool = False) -> str | None:
    """An inconclusive search has nothing to paste. Only a terminal may be shown the secrets."""
    best = report.recommendation
    if not best or not best.command or best.verdict == "inconclusive":
        return None
    return best.command if with_secrets else mask_command(best.command)


def facts(report: ReportRecord) -> dict[str, list[Fact]]:
    """By section, the answer's own first. What was not measured is left out."""
    sections = {"What ran": _setup(report)}
    if best := report.recommendation:
        sections = {
            "Answer": _answer(report, best),
            **view_of(report.spec).sections(best),
            "Each rank": rank_rows.each_rank(best),
            "Against the baseline": _baseline(best),
            "From the baseline to the answer": _speedup_parts(best),
            "Options tried": _options(best),
            "Where a step's time goes": _step(best),
            "Rule of thumb and cost": _rule_of_thumb_and_cost(best),
            "Best on each device": _devices(report),
        } | sections
    measured = {name: [fact for fact in own if fact.value] for name, own in sections.items()}
    return {name: own for name, own in measured.items() if own}


def mark(best: Recommendation) -> str:
    """What a chart calls the answer."""
    if best.verdict != "inconclusive":
        return "recommended"
    before = best.baseline and (best.baseline.batch_size, best.baseline.dtype)
    return "baseline" if before == (best.batch_size, best.dtype) else "best so far"


def trial_labels(trial: Trial) -> list[str]:
    """Why and when a trial was made, unless it is a plain step of this job's search."""
    purpose = f"trying {trial.tried.name}" if trial.tried else _PURPOSES.get(trial.purpose)
    purpose = race_rows.trial_words(trial) or whole_run.test_words(trial) or purpose
    marks = ("in place" * trial.in_place, "resumed" * trial.resumed)
    return list(filter(None, (purpose, *marks)))


def variant_label(point: Trial | Recommendation) -> str:
    return " + ".join([point.dtype, *option_words(point.options)])


def trial_rows(trials: Sequence[Trial], best: Recommendation | None = None) -> list[TrialCells]:
    label, rows = series_labels(trials), []
    for trial in trials:
        remarks = (
            *trial_labels(trial),
            f"p95 {as_milliseconds(trial.latency_ms.p95)}" if trial.latency_ms else None,
            " ".join((trial.message or "").partition("\n\n")[0].split())[:300],
        )
        cells = (
            str(trial.number),
            str(trial.batch_size),
            label(trial),
            shown(trial.samples_per_second) or "-",
            shown(trial.peak_memory_bytes, format_bytes) or "-",
            shown(trial.first_step_seconds, as_seconds) or "-",
            trial.status,
            "; ".join(filter(None, remarks)),
        )
        chosen = best and best.verdict != "inconclusive" and (best.batch_size, label(best))
        is_chosen = (trial.batch_size, label(trial)) == chosen
        has_rate = trial.learning_rate or (best and best.learning)
        is_chosen &= best is not None and (
            not has_rate or trial.learning_rate == best.learning_rate
        )
        rows.append(TrialCells(cells, label(trial), is_chosen))
    return rows


def series_labels(trials: Sequence[Trial]) -> Callable[[Trial | Recommendation], str]:
    """Names a point's curve: its dtype, and whatever else tells these trials' curves apart."""
    runtimes_differ = len({trial.runtime for trial in trials}) > 1
    devices_differ = len({(trial.device, trial.device_name) for trial in trials}) > 1
    return lambda point: (
        variant_label(point)
        + (f" {point.runtime}" if runtimes_differ else "")
        + (f" on {_place(point)}" if devices_differ else "")
    )


def _answer(report: ReportRecord, best: Recommendation) -> Iterator[Fact]:
    remarks = ["confirmed" if best.confirmed else "not confirmed"]
    if best.verdict == "inconclusive":
        needed = shown(best.seconds_needed, as_seconds, ", the search needs about {}")
        remarks = [f"inconclusive{needed or ''}"]
    if best.accumulation_steps > 1:
        remarks.append(f"with {best.accumulation_steps} accumulation steps")
    is_given = best.verdict == "keep" and best.baseline is None
    label = _VERDICTS.get("" if is_given else best.verdict or "", "Batch size")
    yield Fact(label, str(best.batch_size), ", ".join(remarks), leads=True)
    yield from view_of(report.spec).setting_facts(best)
    yield from rank_rows.answer_facts(best, report.spec.world_size)
    yield Fact("Evaluation batch size", shown(best.eval_batch_size, str), in_summary=True)
    own = report.workload and best.dtype == "as-is" and report.workload.own_dtype
    yield Fact("Dtype", best.dtype, (f"its own {own}, " if own else "") + f"on {_place(best)}")
    yield from option_rows.answer_facts(best)
    interval = " to ".join(map(format_rate, best.samples_per_second_interval or ()))
    yield Fact("Samples/s", shown(best.samples_per_second), interval, leads=not best.run_seconds)
    yield from view_of(report.spec).speed_facts(best)
    budget = shown(report.memory_budget_bytes, format_bytes, "the budget is {}")
    peak = shown(best.peak_memory_bytes, format_bytes)
    yield Fact("Peak memory", peak, budget, in_summary=True, leads=True)
    yield from whole_run.facts(best)
    yield whole_run.payback(best, report.elapsed_seconds)
    if (limit := report.spec.limits.latency_ms) and best.latency_ms:
        p95, allowed = (
            as_milliseconds(best.latency_ms.p95),
            f"the limit is {as_milliseconds(limit)}",
        )
        yield Fact("p95 latency", p95, allowed, in_summary=True)
    if left := best.left_out:
        parts = (f"{as_percent(share)} {name.replace('_', ' ')}" for name, share in left.items())
        is_much = sum(left.values()) >= 0.01
        yield Fact(
            "Left out of the rate", ", ".join(parts), "of the time watched", in_summary=is_much
        )
    yield Fact("Limited by", best.bottleneck, _BOTTLENECKS.get(best.bottleneck or ""))


def _baseline(best: Recommendation) -> Iterator[Fact]:
    if (baseline := best.baseline) is None:
        return
    setting = f"batch size {baseline.batch_size} in {baseline.dtype}"
    yield Fact("Baseline", setting, _SOURCES.get(baseline.source or ""))
    fed = shown(baseline.end_to_end_samples_per_second, form="{} with your loader")
    yield Fact("Its samples/s", format_rate(baseline.samples_per_second), fed)
    if best.end_to_end_speedup is not None:
        yield gain_fact("Gain of the model alone", best.speedup, best.speedup_interval)


def _speedup_parts(best: Recommendation) -> Iterator[Fact]:
    for number, part in enumerate(best.speedup_parts, 1):
        yield gain_fact(f"{number}. {part.setting}", part.speedup, None)
    if best.speedup_parts:
        yield gain_fact("All together", best.speedup, best.speedup_interval, "in longer runs")


def _options(best: Recommendation) -> Iterator[Fact]:
    for result in best.option_results:
        yield Fact(*option_rows.described(result))


def _devices(report: ReportRecord) -> Iterator[Fact]:
    label = series_labels(report.trials)
    for best in report.devices if len(report.devices) > 1 else ():
        rate = shown(best.samples_per_second) or "unknown"
        yield Fact(
            label(best),
            f"{rate} samples/s at batch size {best.batch_size}",
            ("inconclusive" if best.verdict == "inconclusive" else ""),
            in_summary=True,
        )
    if cross := report.crossover:
        sides = f"{cross.below} is faster below, {cross.above} above"
        yield Fact("Devices cross at", str(cross.batch_size), sides)


def _step(best: Recommendation) -> Iterator[Fact]:
    if step := best.step:
        parts = {
            "Computing": step.compute_ms,
            "Copying to the device": step.transfer_ms,
            "Waiting for data": step.data_wait_ms,
        }
        whole = sum(filter(None, parts.values()))
        yield Fact("A step", as_milliseconds(whole))
        for name, ms in parts.items():
            if ms is not None and whole:
                yield Fact(name, as_milliseconds(ms), as_percent(ms / whole), ms / whole)
        given = step.end_to_end_samples_per_second
        yield Fact("With your loader", shown(given, form="{} samples/s"))
        if best.loader and (advised := best.loader.samples_per_second) != given:
            yield Fact(
                f"With {counted(best.loader.workers, 'worker')}",
                shown(advised, form="{} samples/s"),
            )
        yield Fact("Host CPU busy", shown(step.host_cpu_share, as_percent))
        yield Fact("Device busy", shown(step.device_utilization, as_percent))
    if flops := best.flops:
        unit, name = (1e12, "TFLOP/s") if flops.per_second >= 1e12 else (1e9, "GFLOP/s")
        share = shown(flops.share, as_percent, "{} of a matrix product's peak here")
        yield Fact("Arithmetic", f"{format_rate(flops.per_second / unit)} {name}", share)
    if latency := best.latency_ms:
        yield Fact(
            "Latency", f"p50 {as_milliseconds(latency.p50)}, p95 {as_milliseconds(latency.p95)}"
        )
    if best.first_token_ms is None:  # otherwise the answer has it
        yield Fact("Tokens/s", shown(best.tokens_per_second))
    yield Fact("Compiling", shown(best.compile_seconds, as_seconds))


def _rule_of_thumb_and_cost(best: Recommendation) -> Iterator[Fact]:
    rule = best.rule_of_thumb or RuleOfThumb()
    figures: dict[str, tuple[Figure | None, Callable[[float], str]]] = {
        "Fixed time per step": (rule.step_ms, as_milliseconds),
        "Time per sample": (rule.sample_ms, as_milliseconds),
        "Fixed memory": (rule.fixed_memory_bytes, format_bytes),
        "Memory per sample": (rule.sample_memory_bytes, format_bytes),
        "90% of peak speed from": (rule.efficient_batch_size, str),
        "Largest batch that fits": (rule.largest_batch_size, str),
    }
    for name, (figure, show) in figures.items():
        if figure:
            yield Fact(name, show(figure.value), figure.basis)
    yield Fact("Energy per sample", shown(best.joules_per_sample, form="{} J"))
    yield Fact("Time per epoch", shown(best.seconds_per_epoch, as_seconds))
    price = shown(best.price_per_hour, "at {:g} an hour".format)
    yield Fact("Cost per million samples", shown(best.cost_per_million_samples), price)
    yield Fact("Cost per million tokens", shown(best.cost_per_million_tokens))
    yield Fact("Cost per epoch", shown(best.cost_per_epoch))


def _setup(report: ReportRecord) -> Iterator[Fact]:
    if model := report.workload:
        sizes = f"{model.parameters:,} parameters, {model.trainable_parameters:,} trainable"
        yield Fact("Model", model.model_class.rpartition(".")[2], sizes)
        yield Fact(
            "Weights",
            model.weights,
            ("also in the numerics check" if model.weights != "own" else ""),
        )
        if step := model.step:
            yield Fact("Step", step.call, step.loss and f"loss: {step.loss}", in_summary=True)
            share = shown(step.trained_share, as_percent, "trains {} of the parameters")
            yield Fact("Optimizer", step.optimizer, share, in_summary=True)
            yield from view_of(report.spec).step_facts(step)
        else:
            yield Fact("Inputs", ", ".join("x".join(map(str, s)) for s in model.input_shapes[:3]))
        label = "Line varied" if whole_run.is_in_a_file(model.batch_flag) else "Flag varied"
        yield Fact(label, model.batch_flag, in_summary=True)
        yield Fact("File protection", model.file_guard)
    if host := report.environment:
        yield Fact("Host", host.host, ", ".join(device.name for device in host.devices))
        yield Fact(
            "Framework", f"{host.framework} {host.framework_version}, {host.threads} threads"
        )
        changed = "with uncommitted changes" if report.git_dirty else ""
        yield Fact("Commit", (report.git_commit or "")[:10], changed)
        yield Fact("Tuning took", as_seconds(report.elapsed_seconds))


def _place(point: Trial | Recommendation) -> str:
    return (":" in point.device and point.device_name) or point.device
