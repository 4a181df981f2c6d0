"""From a finished search to a recommendation, or to the reason why there is none."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterable
from typing import Any

from batchfit._analysis.generation import with_generation
from batchfit._analysis.same_result import with_same_result
from batchfit._analysis.sentence import sentence
from batchfit._errors import JobError
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.gain import Gain, Ratio, gain_of
from batchfit._search.history import NO_ROOM, History, needed_memory
from batchfit._search.intervals import half_width
from batchfit._search.latencies import latency_limits
from batchfit._search.loop import Outcome, job_error
from batchfit._search.question import Question
from batchfit._search.statistics import joules_per_sample
from batchfit._units import format_bytes

# A suggested limit leaves room for the next job to be slower, or to need a few more pages.
_LATENCY_MARGIN, _MEMORY_MARGIN = 1.5, 4 * 2**20


def recommend(outcome: Outcome) -> Recommendation:
    history, question, answer = outcome.history, outcome.history.question, outcome.answer
    assert answer is not None
    point, runs, trial = (
        answer.point,
        history.evidence(answer.point),
        main_run(history, answer.point),
    )
    gain, spread = gain_of(history, point), half_width(history, runs)
    rate = statistics.geometric_mean(run.samples_per_second or 0 for run in runs)
    rate = gain.model.rate if gain else rate
    if question.has_fixed_size and point == question.baseline:
        gain = None  # it would be over itself
    tokens = sum(t.tokens or 0 for t in trial.timings) / sum(t.samples for t in trial.timings)
    latencies = (visit.latency_ms for visit in (trial, *history.visits(point)))
    whole = history.whole_runs.at(point)
    peaks = (trial.peak_memory_bytes, whole.peak_memory_bytes if whole else None)
    best = Recommendation(
        batch_size=point.batch_size,
        dtype=point.dtype,
        options=dict(point.options),
        device=question.device,
        device_name=question.device_name,
        runtime=question.runtime,
        verdict=outcome.verdict,
        seconds_needed=outcome.seconds_needed,
        joules_per_sample=joules_per_sample(trial.timings),
        compile_seconds=trial.compile_seconds,
        confirmed=answer.is_confirmed,
        accumulation_steps=question.accumulation(point.batch_size),
        samples_per_second=rate,
        samples_per_second_interval=(
            None if spread is None else (rate * math.exp(-spread), rate * math.exp(spread))
        ),
        tokens_per_second=tokens * rate or None,
        peak_memory_bytes=max(filter(None, peaks), default=None),
        latency_ms=next(filter(None, latencies), None),
        left_out=_left_out(history.visits(point)),
        reason="",
        **(_gain_fields(gain, question) if gain else {}),
    )
    best = with_same_result(with_generation(best, trial, history), history)
    return best._replace(reason=sentence(best, outcome))


def main_run(history: History, point: Point) -> Trial:
    """The point's confirmation if it had one, else its longest run."""
    runs = history.evidence(point)
    return max(runs, key=lambda t: (t.purpose == "confirm", sum(b.steps for b in t.timings)))


def _left_out(trials: Iterable[Trial]) -> dict[str, float] | None:
    timings = [t for trial in trials for t in trial.timings if t.left_out_seconds is not None]
    seconds = sum((Counter(timing.left_out_seconds) for timing in timings), Counter[str]())
    total = sum(timing.seconds for timing in timings) + sum(seconds.values())
    return {reason: part / total for reason, part in seconds.most_common()} if timings else None


def _gain_fields(gain: Gain, question: Question) -> dict[str, Any]:
    def interval(ratio: Ratio | None) -> tuple[float, float] | None:
        is_known = ratio and gain.is_from_long_runs and ratio.half_width < math.inf
        return ratio.interval if ratio and is_known else None

    return {
        "speedup": gain.model.value,
        "speedup_interval": interval(gain.model),
        "end_to_end_speedup": gain.end_to_end and gain.end_to_end.value,
        "end_to_end_speedup_interval": interval(gain.end_to_end),
        "baseline": {
            "batch_size": question.baseline.batch_size,
            "dtype": question.baseline.dtype,
            "samples_per_second": gain.model.baseline_rate,
            "end_to_end_samples_per_second": gain.end_to_end and gain.end_to_end.baseline_rate,
            "source": question.baseline_source,
        },
    }


def explain_failure(outcome: Outcome) -> JobError:
    history, question = outcome.history, outcome.history.question
    failed = [trial for own in history.variants.values() for trial in own.failures]
    if not failed:
        # The trials are an earlier job's, which had more memory.
        return JobError("nothing_fits", _shortfall(outcome, history.timed))
    # An option that could not help is not the cause.
    failed = [t for t in failed if not t.options or t.status in NO_ROOM] or failed
    smallest = min(trial.batch_size for trial in failed)
    short = [t for t in failed if t.status in NO_ROOM and t.batch_size == smallest]
    for limit in latency_limits(question.limits):
        if slow := [limit.read(trial) or 0 for trial in short if limit.is_passed_by(trial)]:
            enough = math.ceil(_LATENCY_MARGIN * min(slow))
            return JobError(
                "latency_unreachable",
                f"batch size {smallest}, the smallest, has a {limit.words} of {min(slow):.3g} ms, "
                f"and the limit is {limit.ms:g} ms; "
                f"use `limits.{limit.key}: {enough}`, or a faster device",
            )
    if short:
        return JobError("nothing_fits", _shortfall(outcome, short))
    codes = {"numerics": "numerics", "unsupported": "unsupported", "timeout": "timeout"}
    first = next((trial for trial in failed if trial.status == "numerics"), None)
    first = first or next(trial for trial in failed if trial.batch_size == smallest)
    error = job_error(outcome.failures[first.number], codes.get(first.status, "model_error"))
    where = f"batch size {first.batch_size} in {first.dtype} failed"
    return JobError(error.code, f"{where}: {error.message}")


def _shortfall(outcome: Outcome, trials: list[Trial]) -> str:
    question = outcome.history.question
    over = [t for t in trials if (needed_memory(t) or 0) > question.memory_target]
    trial = min(over, key=lambda t: t.peak_memory_bytes or 0, default=trials[0])
    subject = f"batch size {trial.batch_size} in {Point.of(trial).variant}, the smallest,"
    budget = format_bytes(question.memory_budget)
    if not over or not (needed := needed_memory(trial)):
        fix = "free some memory, or use a smaller model or a larger device"
        if question.limits.memory == question.memory_budget:
            fix = "raise `limits.memory`, which must also hold the framework itself"
        return f"{subject} needs more than the {budget} available ({trial.message}); {fix}"
    headroom = question.limits.headroom
    enough = format_bytes((1.03 * needed + _MEMORY_MARGIN) / (1 - headroom)).replace(" ", "")
    return (
        f"{subject} needs {format_bytes(needed)}, and the budget is {budget} "
        f"less {headroom:.0%} headroom; use `limits.memory: {enough}` or more"
    )
