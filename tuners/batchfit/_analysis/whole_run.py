"""The answer over the whole run: its time, the memory that was seen, and what held it back."""

from __future__ import annotations

from collections.abc import Iterator

from batchfit._analysis.prices import delivered_rate
from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._records.whole_run import Bound
from batchfit._search.bench import Point
from batchfit._search.history import History
from batchfit._units import format_bytes, format_duration, format_rate
from batchfit_probe.protocol.messages import Note

BOUND_WORDS: dict[Bound, str] = {
    "epochs": "epochs",
    "updates": "updates",
    "steps_per_epoch": "a fixed number of steps in each epoch",
    "environment_steps": "environment steps",
    "unknown": "nothing that could be seen",
}
# Validation limits the size if it needs this much more than training, and more at a larger size.
_VALIDATION_SHARE, _GROWTH = 0.1, 1.5
_MOST_SIGNS = 3
# A program that plans for a century, or for a year and can stop early, ends in some other way.
_YEAR_SECONDS = 365 * 24 * 3600


def with_whole_run(best: Recommendation, history: History) -> Recommendation:
    runs, point = history.whole_runs, Point.of(best)
    if not runs.is_wanted:
        return best
    exact, covering = runs.at(point), runs.covering(point)
    seen = covering and covering.whole_run
    best = best._replace(
        memory_covers=seen.covers if seen else ["start", _step_name(history)],
        run_bound=_bound(history),
        may_stop_early=any(t.whole_run.may_stop_early for t in runs.attempts if t.whole_run),
        run_seconds=run_seconds(exact, delivered_rate(best), history),
    )
    if (baseline := best.baseline) is None:
        return best
    rate = baseline.end_to_end_samples_per_second or baseline.samples_per_second
    seconds = run_seconds(runs.own, rate, history)
    best = best._replace(baseline=baseline._replace(run_seconds=seconds))
    return best._replace(reason=_longer_run(best)) if is_longer(best, history) else best


def run_seconds(trial: Trial | None, rate: float, history: History) -> float | None:
    """Several devices share the samples of an epoch, but each makes every update."""
    if not (trial and (run := trial.whole_run) and run.total_samples):
        return None
    question = history.question
    devices = question.world_size / question.ranks if _bound(history) == "epochs" else 1
    seconds = run.other_seconds + run.step_factor * run.total_samples / rate / devices
    longest = _YEAR_SECONDS * (1 if run.may_stop_early else 100)
    return seconds if seconds <= longest else None


def is_longer(best: Recommendation, history: History) -> bool:
    """Whether the answer's run does more work than the user's own, and so takes more time."""
    before = best.baseline and best.baseline.run_seconds
    is_more = history.whole_runs.does_same_work(Point.of(best)) is False
    return bool(is_more and before and best.run_seconds and best.run_seconds > before)


def warn_of_unreached(history: History) -> Iterator[Note]:
    runs, question = history.whole_runs, history.question
    if not runs.signs:
        return
    cause = f"A part of the run may not have been seen: {'; '.join(runs.signs[:_MOST_SIGNS])}."
    own = question.baseline.batch_size
    if runs.is_capped and runs.safest_size > own:
        effect = "So the answer is the smallest size that your limits allow, and may need more."
    elif runs.is_capped:
        effect = f"So the answer needs no more memory than your own batch size of {own}."
    else:
        effect = (
            "It may need more memory; set `baseline.batch_size` to a size that you know to fit."
        )
    fix = " Raise `limits.time` to see the rest." if runs.lacked_time else ""
    if runs.failed:
        fix += " If the program needs full batches, drop each epoch's short last one."
    yield Note("run_not_covered", f"{cause} {effect}{fix}")


def advise_on_validation(best: Recommendation, history: History) -> list[Note]:
    point, runs = Point.of(best), history.whole_runs
    trial, extras = runs.at(point), runs.extras(point.variant)
    if not (trial and trial.whole_run and trial.whole_run.peaks_in_validation and len(extras) > 1):
        return []
    extra, own = extras.get(point.batch_size, 0), history.variants[point.variant]
    follows_size = extra > _GROWTH * extras[min(extras)]
    matters = extra > _VALIDATION_SHARE * (trial.peak_memory_bytes or 0)
    if not (follows_size and matters and own.runs_out_by(2 * point.batch_size)):
        return []
    cause = f"Validation limits the batch size: it needs {format_bytes(extra)} more than training"
    fix = "Give the evaluation a size of its own, and tune again for a larger training batch"
    return [Note("validation_limits", f"{cause}, and grows with the same setting. {fix}.")]


def _step_name(history: History) -> str:
    return "training" if history.question.trains else "inference"


def _bound(history: History) -> Bound | None:
    """Runs at two sizes settle what one run's loops could only suggest."""
    runs = history.whole_runs
    first = next((trial.whole_run for trial in runs.attempts if trial.whole_run), None)
    if first is None or first.bound in ("unknown", "environment_steps"):
        return first.bound if first else None
    works = [runs.does_same_work(Point.of(t)) for t in runs.attempts if t is not runs.own]
    if False in works:
        return "steps_per_epoch" if first.bound in ("epochs", "steps_per_epoch") else "updates"
    return "epochs" if True in works and not first.counts else first.bound


def _longer_run(best: Recommendation) -> str:
    assert best.baseline and best.baseline.run_seconds and best.run_seconds and best.run_bound
    before, after = map(format_duration, (best.baseline.run_seconds, best.run_seconds))
    return (
        f"Batch size {best.batch_size} on {best.device} has the highest throughput, "
        f"{format_rate(best._rate)} samples/s, but the run gets longer: about {after} "
        f"in place of {before}. It counts {BOUND_WORDS[best.run_bound]}, so a larger batch is more "
        "work."
    )
