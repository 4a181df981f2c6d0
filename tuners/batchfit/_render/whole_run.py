"""The whole run in words: its time, its memory, and why its result stays the same."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from batchfit._analysis.whole_run import BOUND_WORDS
from batchfit._records.recommendation import Recommendation, SettingChange
from batchfit._records.same_result import SameResult
from batchfit._records.trial import Trial
from batchfit._render.facts import Fact
from batchfit._search.same_result.losses import final_loss
from batchfit._units import format_duration, format_loss, format_rate


def lead(best: Recommendation) -> str | None:
    """What the summary and the page open with."""
    baseline = best.baseline
    if not (baseline and baseline.run_seconds) or best.verdict == "inconclusive":
        return None
    before = f"Your run takes {_about(baseline.run_seconds, baseline.cost_per_run)}"
    before += " unless it stops early" if best.may_stop_early else ""
    if best.verdict == "keep" or not best.run_seconds:
        return f"{before}."
    return f"{before}; with this, {_about(best.run_seconds, best.cost_per_run)}."


def facts(best: Recommendation) -> Iterator[Fact]:
    if best.same_result and best.learning_rate:
        yield Fact("Learning rate", f"{best.learning_rate:g}", leads=True)
    bound = best.run_bound and f"bounded by {BOUND_WORDS[best.run_bound]}"
    seconds = best.run_seconds and _about(best.run_seconds, best.cost_per_run)
    yield Fact("Whole run", seconds or (bound and "length unknown") or None, bound)
    yield Fact("Changes", changes(best))
    if best.same_result and best.verdict == "use":
        yield _same_result(best.same_result)
    parts = (part.replace("_", " ") for part in best.memory_covers or ())
    yield Fact("Memory covers", ", ".join(parts), in_summary=True, leads=True)


def payback(best: Recommendation, tuning_seconds: float) -> Fact:
    """When the time that the answer saves has made up for the time that finding it took."""
    before, after = best.baseline and best.baseline.run_seconds, best.run_seconds
    gain, when = best.end_to_end_speedup or best.speedup or 0, None
    if before and after and after < before:
        runs = tuning_seconds / (before - after)
        when = f"after {math.ceil(runs)} runs" if runs > 1 else "within the first run"
    elif gain > 1 and not (before and after):
        when = f"after {format_duration(tuning_seconds / (gain - 1))} of running"
    is_gain = best.verdict == "use" and best.baseline and best.baseline.source != "assumed"
    took = f"tuning took {format_duration(tuning_seconds)}"
    return Fact("Pays off", when if is_gain else None, took, in_summary=True)


def changes(best: Recommendation) -> str:
    return ", ".join(filter(None, map(_change, best.changes or ())))


def is_in_a_file(where: str | None) -> bool:
    """As `train.py:12` is, and a flag is not."""
    return bool(re.search(r":\d+$", where or ""))


def test_words(trial: Trial) -> str | None:
    if (test := trial.training_test) is None:
        return None
    if not test.planned_samples:
        return "test of the first gradient"
    rate = f"rate {trial.learning_rate:g}" if trial.learning_rate else "your rate"
    loss = final_loss(test)
    result = f": loss {format_loss(loss)}" if loss < math.inf else ""
    return f"test of {test.planned_samples:,} samples at {rate}{result}"


def _change(change: SettingChange) -> str | None:
    # Unlike a flag, a file's line does not say what it sets.
    if is_in_a_file(change.where):
        before = "" if change.before is None else f" {change.before}"
        return f"{change.setting.replace('_', ' ')}{before} to {change.after} in {change.where}"
    return None if change.before is None else f"{change.where} {change.before} to {change.after}"


def _same_result(same: SameResult) -> Fact:
    if same.basis == "same_updates":
        note = "the same samples and gradients in each"
        return Fact("Same result", "the same updates", note, leads=True)
    ours, theirs = (format_loss(loss or 0) for loss in (same.loss, same.baseline_loss))
    seeds = "" if same.runs == 1 else f", over {same.runs} seeds each"
    training = f"after {same.samples or 0:,} samples{seeds}"
    return Fact("Same result", f"loss {ours} against {theirs}", training)


def _about(seconds: float, cost: float | None) -> str:
    return f"about {format_duration(seconds)}" + (f" (cost {format_rate(cost)})" if cost else "")
