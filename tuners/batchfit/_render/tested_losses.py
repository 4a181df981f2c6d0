"""The losses in the test of learning, for the chart that backs an answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from batchfit._records.recommendation import Recommendation
from batchfit._records.same_result import TrainingTest
from batchfit._records.trial import Trial
from batchfit._search.same_result.evidence import length_of, test_of
from batchfit._search.same_result.losses import factor_between

_MOST_OTHERS = 3


class _Setting(NamedTuple):
    size: int
    dtype: str
    # None for the user's own.
    rate: float | None


def tested_losses(trials: Sequence[Trial], best: Recommendation | None) -> list[dict[str, object]]:
    """The user's own curve, and then the answer's; or if the answer is to keep the setting, those
    that were tried. Each is the mean of its seeds, on the scale of the user's own loss."""
    if not (best and best.baseline):
        return []
    tests = _longest_tests([t for t in trials if t.device == best.device and t.status == "ok"])
    own = _Setting(best.baseline.batch_size, best.baseline.dtype, None)
    answer = _Setting(best.batch_size, best.dtype, best.learning_rate)
    is_measured = best.same_result and best.same_result.basis == "measured"
    others = [answer] if is_measured else [s for s in tests if s != own and best.verdict == "keep"]
    curves: list[dict[str, object]] = []
    for setting in (own, *others[:_MOST_OTHERS]) if own in tests else ():
        runs = tests.get(setting)
        if runs and (factor := factor_between(runs[0], tests[own][0], setting.size / own.size)):
            stretches = zip(*(run.points for run in runs), strict=False)
            points = [
                {
                    "x": row[0].samples * (len(best.ranks) or 1),
                    "y": factor * fmean(p.loss for p in row),
                }
                for row in stretches
            ]
            curves.append({"label": _label(setting, own), "points": points})
    return curves if len(curves) > 1 else []


def _longest_tests(trials: Sequence[Trial]) -> dict[_Setting, list[TrainingTest]]:
    tested = [trial for trial in trials if trial.training_test and trial.training_test.points]
    longest = max((length_of(test_of(trial)) for trial in tested), default=None)
    found = defaultdict(list)
    for trial in tested:
        if length_of(test := test_of(trial)) == longest:
            found[_Setting(trial.batch_size, trial.dtype, trial.learning_rate)].append(test)
    return found


def _label(setting: _Setting, own: _Setting) -> str:
    if setting == own:
        return f"yours: {own.size}"
    dtype = f" in {setting.dtype}" if setting.dtype != own.dtype else ""
    return f"{setting.size}{dtype}" + (f" at rate {setting.rate:g}" if setting.rate else "")
