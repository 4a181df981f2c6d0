"""What an answer for text generation adds, and where its rate comes from."""

from __future__ import annotations

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.statistics import rate


def with_generation(best: Recommendation, trial: Trial) -> Recommendation:
    """`trial` is the answer's main run. The answer and the baseline alternated by the
    shortcut, so real calls correct both alike, and the gain stays. Any other answer has
    none of these figures, and stays as it is."""
    is_estimate = trial.timings[0].spent_seconds is not None
    best = best._replace(
        first_token_ms=trial.first_token_ms,
        per_token_ms=trial.per_token_ms,
        estimated=is_estimate and not trial.full_calls,
    )
    if not trial.full_calls:
        return best
    factor = rate([trial.full_calls]) / best.samples_per_second
    interval, baseline = best.samples_per_second_interval, best.baseline
    return best._replace(
        samples_per_second=factor * best.samples_per_second,
        samples_per_second_interval=interval and tuple(factor * end for end in interval),
        tokens_per_second=factor * (best.tokens_per_second or 0),
        baseline=baseline
        and baseline._replace(samples_per_second=factor * baseline.samples_per_second),
    )
