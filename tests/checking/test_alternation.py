"""What a check concludes from its rounds, on seeded noise."""

import math
import random

import pytest

from batchfit._analysis.alternation import LEAST_ROUNDS, Round, changes_in
from batchfit._analysis.changes import Thresholds, verdict_of
from batchfit._records.trial import Timing


def _round(draw, longer):
    """The machine's speed swings twofold between turns, and each process has its own luck."""
    luck, turns = [draw.gauss(0, 0.03) for _ in range(2)], []
    for _ in range(6):
        machine = draw.uniform(1, 2)
        seconds = (machine * math.exp(own + draw.gauss(0, 0.08)) for own in luck)
        then, now = (Timing(steps=1, samples=8, seconds=own) for own in seconds)
        turns.append((then, now._replace(seconds=now.seconds * longer)))
    return Round({"samples_per_second": turns}, (1000, 1000))


def _check(seed, longer):
    draw, rounds = random.Random(seed), []
    while len(rounds) < 30:
        rounds.append(_round(draw, longer))
        changes = list(changes_in(rounds, Thresholds(0.1, 0.1), "cpu"))
        if len(rounds) >= LEAST_ROUNDS and verdict_of(changes) != "undecided":
            break
    return verdict_of(changes), changes[0].interval


@pytest.mark.parametrize(("longer", "expected"), [(1, "passed"), (1.2, "regressed")])
def test_stopping_at_a_clear_verdict_keeps_it_right_and_its_interval_true(longer, expected):
    checks = [_check(seed, longer) for seed in range(60)]
    assert sum(verdict == expected for verdict, _ in checks) >= 58
    assert sum(low <= 1 / longer - 1 <= high for _, (low, high) in checks) >= 54
