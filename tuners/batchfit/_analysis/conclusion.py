"""From a finished search to a recommendation, or to the reason why there is none."""

from __future__ import annotations

import math

from batchfit._errors import JobError
from batchfit._records.recommendation import BaselineResult, Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import PASSED, History
from batchfit._search.loop import Outcome, job_error
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.statistics import half_width, joules_per_sample
from batchfit._units import format_bytes, format_rate


def recommend(outcome: Outcome) -> Recommendation:
    history, question, point = outcome.history, outcome.history.question, outcome.answer
    assert point is not None
    trial = best_evidence(history, point)
    assert trial is not None
    assert trial.samples_per_second is not None
    rate, spread = trial.samples_per_second, half_width(trial, history.trials)
    before = best_evidence(history, question.baseline)
    baseline = speedup = None
    if before and before.samples_per_second:
        speedup = rate / before.samples_per_second
        baseline = BaselineResult(
            batch_size=before.batch_size,
            dtype=before.dtype,
            samples_per_second=before.samples_per_second,
        )
    accumulation, dataset_size = question.accumulation(point.batch_size), question.dataset_size
    per_update = point.batch_size * accumulation * question.world_size
    visits = [visit for visit in history.visits(point) if visit.status in PASSED]
    return Recommendation(
        batch_size=point.batch_size,
        dtype=point.dtype,
        options=dict(point.options),
        device=question.device,
        device_name=question.device_name,
        runtime=question.runtime,
        joules_per_sample=joules_per_sample(trial.timings),
        compile_seconds=trial.compile_seconds,
        confirmed=outcome.confirmed,
        accumulation_steps=accumulation,
        samples_per_second=rate,
        samples_per_second_interval=(
            None if spread is None else (rate * math.exp(-spread), rate * math.exp(spread))
        ),
        tokens_per_second=_tokens_per_second(trial),
        peak_memory_bytes=trial.peak_memory_bytes,
        latency_ms=next((v.latency_ms for v in (trial, *visits) if v.latency_ms), None),
        speedup=speedup,
        baseline=baseline,
        steps_per_epoch=math.ceil(dataset_size / per_update) if dataset_size else None,
        reason=_sentence(outcome, trial, speedup, spread),
    )


def _tokens_per_second(trial: Trial) -> float | None:
    per_sample = sum(t.tokens or 0 for t in trial.timings) / sum(t.samples for t in trial.timings)
    return per_sample * (trial.samples_per_second or 0) or None


def best_evidence(history: History, point: Point) -> Trial | None:
    """The point's long run if it had one, else its longest."""
    visits = history.visits(point)
    # A baseline over a limit still ran, and is what the user has today.
    timed = [visit for visit in visits if visit.timings and visit.status != "numerics"]
    return max(
        timed,
        key=lambda t: (t.purpose in ("confirm", "baseline"), sum(b.steps for b in t.timings)),
        default=None,
    )


def _sentence(outcome: Outcome, trial: Trial, speedup: float | None, spread: float | None) -> str:
    question, size = outcome.history.question, trial.batch_size
    baseline, objective = question.baseline, OBJECTIVES[question.objective]
    setting = f"batch size {size} in {trial.dtype} on {trial.device}"
    if (accumulation := question.accumulation(size)) > 1:
        setting += f" with {accumulation} accumulation steps"
    figures = f"{format_rate(trial.samples_per_second or 0)} samples/s"
    if tokens := _tokens_per_second(trial):
        figures += f" ({format_rate(tokens)} tokens/s)"
    if trial.peak_memory_bytes:
        figures += f" in {format_bytes(trial.peak_memory_bytes)}"
    figures = objective.figures(trial, figures)
    if outcome.answer == baseline and not objective.remark:
        return f"Keep {setting}: {figures}; there is no gain over your baseline."
    opening = f"Use {setting}{objective.remark}: {figures}"
    if speedup is None:
        return f"{opening}."
    before = f"your baseline (batch size {baseline.batch_size} in {baseline.dtype})"
    if speedup <= 1 + question.tolerance:
        doubt = ", within the noise" if abs(math.log(speedup)) <= (spread or 0) else ""
        return f"{opening}, with no gain over {before}: {speedup:.2f}x its speed{doubt}."
    doubt = ", a gain within the noise" if math.log(speedup) <= (spread or 0) else ""
    return f"{opening}, {speedup:.2f}x the speed of {before}{doubt}."


def explain_failure(outcome: Outcome) -> JobError:
    history, question = outcome.history, outcome.history.question
    failed = [trial for own in history.variants.values() for trial in own.failures]
    smallest = min(trial.batch_size for trial in failed)
    limit = question.limits.latency_ms
    short = [t for t in failed if t.status in ("oom", "over_budget") and t.batch_size == smallest]
    if slow := [t for t in short if limit and t.latency_ms and t.latency_ms.p95 > limit]:
        fastest = min(trial.latency_ms.p95 for trial in slow if trial.latency_ms)
        return JobError(
            "latency_unreachable",
            f"batch size {smallest}, the smallest, has a p95 latency of {fastest:.3g} ms; "
            f"raise limits.latency_ms ({limit:g}) or use a faster device",
        )
    if short:
        return JobError("nothing_fits", _shortfall(outcome, short))
    codes = {"numerics": "numerics", "unsupported": "unsupported", "timeout": "timeout"}
    first = next((trial for trial in failed if trial.status == "numerics"), failed[0])
    error = job_error(outcome.failures[first.number], codes.get(first.status, "model_error"))
    where = f"batch size {first.batch_size} in {first.dtype} failed"
    return JobError(error.code, f"{where}: {error.message}")


def _shortfall(outcome: Outcome, trials: list[Trial]) -> str:
    question = outcome.history.question
    over = [t for t in trials if (t.peak_memory_bytes or 0) > question.memory_target]
    trial = min(over, key=lambda t: t.peak_memory_bytes or 0, default=trials[0])
    subject = f"batch size {trial.batch_size} in {trial.dtype}, the smallest,"
    budget = format_bytes(question.memory_budget)
    if not over or not trial.peak_memory_bytes:
        return (
            f"{subject} needs more than the {budget} available ({trial.message}); "
            "free some memory, or use a smaller model or a larger device"
        )
    headroom = question.limits.headroom
    return (
        f"{subject} needs {format_bytes(trial.peak_memory_bytes)}, and the budget is {budget} "
        f"less {headroom:.0%} headroom; set limits.memory to at least "
        f"{format_bytes(1.02 * trial.peak_memory_bytes / (1 - headroom))}"
    )
