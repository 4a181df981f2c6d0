"""The step's split, the bottleneck and the loader's advice, from a watched loop's own trials."""

from __future__ import annotations

from batchfit._analysis.bottleneck import LIMITING_SHARE, Measurements
from batchfit._analysis.diagnosis import bottleneck_of, split_of
from batchfit._analysis.rule_of_thumb import Shape
from batchfit._records.recommendation import Loader, Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.history import History
from batchfit._search.option_kinds import changes_loader
from batchfit._units import counted, format_rate
from batchfit_probe.protocol.messages import Note


def diagnose_watched(
    best: Recommendation, history: History, shape: Shape, why_no_workers: str | None
) -> tuple[Recommendation, list[Note]]:
    """As for other jobs, the split and the bottleneck are those with the loader as given."""
    trial = _with_own_loader(history, Point.of(best))
    seconds = sum(timing.seconds for timing in trial.timings)
    waiting = sum(timing.wait_seconds or 0 for timing in trial.timings) / seconds
    split = split_of(best, trial, Measurements())
    # The host may wait while the GPU still computes.
    waiting = min(waiting, 1 - (split.device_utilization or 0))
    is_answer = Point.of(trial) == Point.of(best)
    rate = (not is_answer and trial.samples_per_second) or best._rate
    whole = 1000 * best.batch_size * history.question.ranks / rate
    split = split._replace(
        data_wait_ms=waiting * whole if any(t.wait_seconds for t in trial.timings) else None,
        compute_ms=(1 - waiting) * whole,
        end_to_end_samples_per_second=rate,
    )
    best = best._replace(step=split, bottleneck=bottleneck_of(best, split, shape, Measurements()))
    if not (given := history.question.place and history.question.place.loader):
        return best, []
    own = given._asdict() | best.options
    best = best._replace(
        loader=Loader(
            workers=own["workers"],
            prefetch=(own["prefetch_factor"] or 2) if own["workers"] else None,
            pin_memory=own["pin_memory"],
            samples_per_second=best._rate,
        )
    )
    seen = (
        f"With your loader, {waiting:.0%} of a step waits for data: {format_rate(rate)} samples/s."
    )
    if own["workers"] != given.workers:
        return best, [
            Note(
                "tune_loader",
                f"{seen} The answer gives it {counted(int(own['workers']), 'worker')}.",
            )
        ]
    if waiting < LIMITING_SHARE or not (cause := why_no_workers or _what_came_of_workers(best)):
        return best, []
    fix = "Make each sample cheaper to read, by resizing or decoding it ahead of time."
    return best, [Note("slow_input", f"{seen} It gets no more workers, because {cause}. {fix}")]


def _with_own_loader(history: History, point: Point) -> Trial:
    """The longest run of the nearest size."""
    own = (t for t in history.timed if t.dtype == point.dtype and not changes_loader(Point.of(t)))
    return min(
        own,
        key=lambda t: (abs(t.batch_size - point.batch_size), -sum(b.seconds for b in t.timings)),
    )


def _what_came_of_workers(best: Recommendation) -> str | None:
    tried = [result for result in best.option_results if result.name == "workers" and result.value]
    if not tried:
        return None
    return tried[-1].message if tried[-1].outcome == "failed" else "they were no faster"
