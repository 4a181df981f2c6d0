"""The answer for several processes: each rank's figures, or what one pretending rank can tell."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from batchfit._records.base import Message
from batchfit._records.ranks import Rank
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point
from batchfit._search.history import History
from batchfit._search.question import Question
from batchfit._units import format_bytes

# Ranks whose rates differ by more do not wait for each other.
_SAME_RATE = 0.95
# Of one rank's steps without any communication, these say nothing.
_OF_SPEED = ("noisy", "one_device_measured")


def with_ranks(best: Recommendation, history: History) -> Recommendation:
    point = Point.of(best)
    blocks = [t.ranks for trial in history.evidence(point) for t in trial.timings if t.ranks]
    if not blocks:
        return best
    whole, each = history.whole_runs.at(point), list(zip(*blocks, strict=True))
    later = dict(enumerate(whole.whole_run.rank_peaks if whole and whole.whole_run else ()))
    samples = [sum(part.samples for part in own) for own in each]
    peaks = [
        max(later.get(rank, 0), *(part.peak_memory_bytes or 0 for part in own))
        for rank, own in enumerate(each)
    ]
    # The answer's peak may hold more, such as the outputs that a whole validation gathers.
    more = (best.peak_memory_bytes or max(peaks)) - max(peaks)
    lags = [
        [part.behind_seconds for part in own if part.behind_seconds is not None] for own in each
    ]
    behind = [fmean(own) if own else None for own in lags]
    slowest = max(range(len(each)), key=lambda rank: behind[rank] or 0)
    if min(samples) < _SAME_RATE * max(samples):
        slowest = samples.index(min(samples))
    ranks = [
        Rank(
            device=_device_of(rank, best.device),
            samples_per_second=best._rate * own / sum(samples),
            peak_memory_bytes=peaks[rank] + more,
            behind_seconds=behind[rank],
            is_slowest=rank == slowest,
        )
        for rank, own in enumerate(samples)
    ]
    return best._replace(ranks=ranks)


def as_estimate(
    best: Recommendation, warnings: Sequence[Message], question: Question
) -> tuple[Recommendation, list[Message]]:
    """Keeps the memory, and drops all that rests on a time or on a loss."""
    timed = (
        *("samples_per_second", "samples_per_second_interval", "speedup", "speedup_interval"),
        *("baseline", "run_seconds", "seconds_per_epoch", "same_result", "step", "bottleneck"),
        *("cost_per_million_samples", "cost_per_epoch", "cost_per_run", "loader", "left_out"),
    )
    rule = best.rule_of_thumb and best.rule_of_thumb._replace(
        step_ms=None, sample_ms=None, efficient_batch_size=None
    )
    verb = {"keep": "Keep", "use": "Use"}.get(best.verdict or "", "The best so far is")
    reason = (
        f"{verb} batch size {best.batch_size} for each of {question.world_size} ranks: one rank "
        f"needs an estimated {format_bytes(best.peak_memory_bytes or 0)}. Only that rank ran, "
        "without communication, so the speed and the learning of the whole are unknown."
    )
    kept = [warning for warning in warnings if warning.code not in _OF_SPEED]
    message = (
        f"The other {question.world_size - 1} ranks were pretended. On a GPU, NCCL's own buffers "
        "come on top of this peak, so keep some headroom."
    )
    best = best._replace(
        **dict.fromkeys(timed),
        rule_of_thumb=rule,
        reason=reason,
        ranks=[Rank(device=best.device, peak_memory_bytes=best.peak_memory_bytes)],
    )
    return best, [Message(code="one_device_measured", message=message), *kept]


def _device_of(rank: int, first: str) -> str:
    kind, _, number = first.partition(":")
    return f"{kind}:{int(number) + rank}" if number else first
