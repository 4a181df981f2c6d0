"""What an answer for text generation adds, and where its rate comes from."""

from __future__ import annotations

import math
from collections.abc import Iterator

from batchfit._records.recommendation import Recommendation
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.generation_rates import call_at_limit, lengths_of, sample_doubt
from batchfit._search.history import History
from batchfit._search.statistics import rate
from batchfit_probe.protocol.messages import Note


def with_generation(best: Recommendation, trial: Trial, history: History) -> Recommendation:
    """`trial` is the answer's main run. Any other answer has none of these figures, and stays as
    it is."""
    best = best._replace(first_token_ms=trial.first_token_ms, per_token_ms=trial.per_token_ms)
    if call_at_limit([trial]) is None:
        return _at_limit(best, trial)
    return _at_real_lengths(best, history)


def warn_of_few_answers(best: Recommendation, history: History) -> Iterator[Note]:
    lengths = lengths_of(history.trials)
    if best.prompts_sampled == 0:
        seen = "No prompt was answered in the time, so the rates are for answers at the limit"
    elif lengths and lengths.is_thin(best.batch_size):
        seen = f"Only {len(lengths)} prompts were answered, which may miss a rare long answer"
    else:
        return
    effect = "A batch waits for its longest answer, so the real rate may be lower."
    yield Note("few_answers", f"{seen}. {effect} Raise `limits.time`.")


def _at_limit(best: Recommendation, trial: Trial) -> Recommendation:
    """The answer and the baseline alternated by the shortcut, so real calls correct both alike,
    and the gain stays."""
    if not trial.full_calls:
        return best._replace(estimated=trial.timings[0].spent_seconds is not None)
    factor = rate([trial.full_calls]) / best._rate
    interval, baseline = best.samples_per_second_interval, best.baseline
    return best._replace(
        samples_per_second=factor * best._rate,
        samples_per_second_interval=interval and tuple(factor * end for end in interval),
        tokens_per_second=factor * (best.tokens_per_second or 0),
        baseline=baseline
        and baseline._replace(samples_per_second=factor * baseline.samples_per_second),
    )


def _at_real_lengths(best: Recommendation, history: History) -> Recommendation:
    """The trials' rates already hold the answers' lengths and what real calls took."""
    if not (lengths := lengths_of(history.trials)):
        return best._replace(estimated=True, prompts_sampled=0)
    runs, speed = history.evidence(Point.of(best)), best._rate
    if interval := best.samples_per_second_interval:
        doubt = math.hypot(math.log(interval[1] / speed), sample_doubt(history.trials, runs))
        interval = speed * math.exp(-doubt), speed * math.exp(doubt)
    return best._replace(
        estimated=not any(run.answers and run.answers.estimated_seconds for run in runs),
        prompts_sampled=len(lengths),
        samples_per_second_interval=interval,
        tokens_per_second=lengths.mean_tokens * speed,
    )
