"""Decides the next run from the runs so far, so a race can be rebuilt from its record.

First runs tune the baseline's rate, then walk over the batches from the scaling rule. Then the
finalists alternate with new seeds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import median

from batchfit._search.history import NO_ROOM
from batchfit._search.racing import judging
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import Batch, Candidate, RaceSetup
from batchfit._search.racing_policy import RACE
from batchfit._search.scaling import rounded


def next_run(
    race_history: RaceHistory, race_setup: RaceSetup, remaining: float
) -> Candidate | None:
    if race_setup.baseline not in race_history.first:
        return race_setup.baseline
    whole = [trial.elapsed_seconds for trial in race_history.trials if trial.status == "ok"]
    affordable = remaining / median(
        whole or [race_history.seconds + race_setup.dry_run.start_seconds]
    )
    if affordable < 1:
        return None
    is_open = not any(
        t.training and t.training.repeat and not t.resumed for t in race_history.trials
    )
    # Until the loss falls there will be no finalists. Any rival is worth a repeat fewer.
    repeats = RACE.repeats if has_rival(race_history, race_setup) else RACE.least_repeats
    reserve = RACE.usual_finalists * repeats * race_history.has_fallen
    if (
        is_open
        and affordable >= reserve + 1
        and (new := next(_untried(race_history, race_setup), None))
    ):
        return new
    return _next_repeat(race_history, race_setup, affordable) if race_history.has_fallen else None


def has_rival(race_history: RaceHistory, race_setup: RaceSetup) -> bool:
    """Whether another batch has raced, if there is one that could."""
    others = set(_batches(race_history, race_setup)) - {race_setup.baseline.batch}
    return not others or any(own.batch != race_setup.baseline.batch for own in race_history.first)


def _untried(race_history: RaceHistory, race_setup: RaceSetup) -> Iterator[Candidate]:
    own = race_setup.baseline.batch
    yield from _rates(race_history, own, (4, 1 / 4), RACE.most_baseline_rates)
    if not race_history.has_fallen:
        return
    # When time is short, another batch says more than a finer rate.
    if not has_rival(race_history, race_setup):
        yield from _neighbours(race_history, race_setup)
    yield from _rates(race_history, own, (1 / 2, 2), RACE.most_baseline_rates)
    for batch in dict.fromkeys(setting.batch for setting in race_history.first):
        if batch != own and batch in _batches(race_history, race_setup):
            # The rules overshoot more often than they fall short.
            factors = (1 / 2, 2) if batch.samples > own.samples else (2, 1 / 2)
            yield from _rates(race_history, batch, factors, RACE.most_rates)
    yield from _neighbours(race_history, race_setup)


def _rates(
    race_history: RaceHistory, batch: Batch, factors: tuple[float, float], most: int
) -> Iterator[Candidate]:
    """Beside the batch's best rate, on each side that has no near neighbour yet."""
    best, *others = race_history.at(batch)
    has_diverged = race_history.first_score(best) == math.inf
    for factor in factors if len(others) + 1 < most else ():
        steps = (math.log(other.learning_rate / best.learning_rate, factor) for other in others)
        if not any(0 < step < 1.3 for step in steps) and not (has_diverged and factor > 1):
            yield Candidate(batch, rounded(best.learning_rate * factor))


def _neighbours(race_history: RaceHistory, race_setup: RaceSetup) -> Iterator[Candidate]:
    leader, batches = race_history.leader, _batches(race_history, race_setup)
    larger = [batch for batch in batches if batch.samples > leader.batch.samples]
    smaller = [batch for batch in batches if batch.samples < leader.batch.samples]
    is_steep = (
        len(larger) > 1
        and race_setup.rates[larger[1]] > RACE.steep_gain * race_setup.rates[leader.batch]
    )
    leap = larger[1:2] if is_steep and not race_history.at(larger[0]) else []
    for batch in (*leap, *larger[:1], *smaller[-1:]):
        if not race_history.at(batch):
            yield race_setup.scaled(leader, batch)


def _batches(race_history: RaceHistory, race_setup: RaceSetup) -> list[Batch]:
    """In rising order, those that fit and get enough updates."""
    failed = (t.batch_size for t in race_history.trials if t.status in (*NO_ROOM, "size_limit"))
    ceiling, seconds = min(failed, default=math.inf), race_history.seconds
    quick = (
        b for b, rate in race_setup.rates.items() if RACE.least_steps * b.samples <= rate * seconds
    )
    return sorted((batch for batch in quick if batch.size < ceiling), key=lambda b: b.samples)


def _next_repeat(
    race_history: RaceHistory, race_setup: RaceSetup, affordable: float
) -> Candidate | None:
    settings = judging.finalists(race_history, race_setup)
    needed = sum(max(0, RACE.repeats - len(race_history.repeats(own))) for own in settings)
    if len(settings) > 3 and not race_history.repeats(settings[3]) and affordable < needed:
        del settings[3:]
    settings = [
        s for s in settings if s == race_setup.baseline or race_history.mean_score(s) < math.inf
    ]
    if (done := min(len(race_history.repeats(own)) for own in settings)) >= RACE.repeats:
        paired_gains = judging.judge(race_history, race_setup).paired_gains.items()
        unclear = (
            p
            for p, gain in paired_gains
            if gain.speedup > RACE.worthwhile_lead and gain.interval[0] <= 1
        )
        settings = list(dict.fromkeys(setting for pair in unclear for setting in pair))
        done = min((len(race_history.repeats(own)) for own in settings), default=RACE.most_repeats)
    waiting = [
        own for own in settings if len(race_history.repeats(own)) == done < RACE.most_repeats
    ]
    if done >= RACE.repeats and affordable < len(waiting):
        return None
    # Every other round goes backwards, so that a steady drift favours none.
    return waiting[-(done % 2)] if waiting else None
