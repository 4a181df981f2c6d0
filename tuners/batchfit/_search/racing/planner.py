"""Decides the next run from the runs so far, so a race can be rebuilt from its record.

First runs tune the baseline's rate, then walk over the batches from the scaling rule. Then the
finalists take turns with new seeds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from statistics import median

from batchfit._search.history import NO_ROOM
from batchfit._search.racing import judging
from batchfit._search.racing.course import Batch, Course, Setting, rounded
from batchfit._search.racing.standings import Standings
from batchfit._search.racing_policy import RACE


def next_run(standings: Standings, course: Course, remaining: float) -> Setting | None:
    if course.baseline not in standings.first:
        return course.baseline
    whole = [trial.elapsed_seconds for trial in standings.trials if trial.status == "ok"]
    affordable = remaining / median(whole or [standings.seconds + course.rehearsal.start_seconds])
    if affordable < 1:
        return None
    is_open = not any(t.training and t.training.repeat and not t.resumed for t in standings.trials)
    # Until the loss falls there will be no finalists. Any rival is worth a repeat fewer.
    repeats = RACE.repeats if has_rival(standings, course) else RACE.least_repeats
    reserve = RACE.usual_finalists * repeats * standings.has_fallen
    if is_open and affordable >= reserve + 1 and (new := next(_untried(standings, course), None)):
        return new
    return _next_repeat(standings, course, affordable) if standings.has_fallen else None


def has_rival(standings: Standings, course: Course) -> bool:
    """Whether another batch has raced, if there is one that could."""
    others = set(_batches(standings, course)) - {course.baseline.batch}
    return not others or any(own.batch != course.baseline.batch for own in standings.first)


def _untried(standings: Standings, course: Course) -> Iterator[Setting]:
    own = course.baseline.batch
    yield from _rates(standings, own, (4, 1 / 4), RACE.most_baseline_rates)
    if not standings.has_fallen:
        return
    # When time is short, another batch says more than a finer rate.
    if not has_rival(standings, course):
        yield from _neighbours(standings, course)
    yield from _rates(standings, own, (1 / 2, 2), RACE.most_baseline_rates)
    for batch in dict.fromkeys(setting.batch for setting in standings.first):
        if batch != own and batch in _batches(standings, course):
            # The rules overshoot more often than they fall short.
            factors = (1 / 2, 2) if batch.samples > own.samples else (2, 1 / 2)
            yield from _rates(standings, batch, factors, RACE.most_rates)
    yield from _neighbours(standings, course)


def _rates(
    standings: Standings, batch: Batch, factors: tuple[float, float], most: int
) -> Iterator[Setting]:
    """Beside the batch's best rate, on each side that has no near neighbour yet."""
    best, *others = standings.at(batch)
    has_diverged = standings.first_score(best) == math.inf
    for factor in factors if len(others) + 1 < most else ():
        steps = (math.log(other.learning_rate / best.learning_rate, factor) for other in others)
        if not any(0 < step < 1.3 for step in steps) and not (has_diverged and factor > 1):
            yield Setting(batch, rounded(best.learning_rate * factor))


def _neighbours(standings: Standings, course: Course) -> Iterator[Setting]:
    leader, batches = standings.leader, _batches(standings, course)
    larger = [batch for batch in batches if batch.samples > leader.batch.samples]
    smaller = [batch for batch in batches if batch.samples < leader.batch.samples]
    is_steep = (
        len(larger) > 1 and course.rates[larger[1]] > RACE.steep_gain * course.rates[leader.batch]
    )
    leap = larger[1:2] if is_steep and not standings.at(larger[0]) else []
    for batch in (*leap, *larger[:1], *smaller[-1:]):
        if not standings.at(batch):
            yield course.scaled(leader, batch)


def _batches(standings: Standings, course: Course) -> list[Batch]:
    """In rising order, those that fit and get enough updates."""
    failed = (t.batch_size for t in standings.trials if t.status in (*NO_ROOM, "size_limit"))
    ceiling, seconds = min(failed, default=math.inf), standings.seconds
    quick = (
        b for b, rate in course.rates.items() if RACE.least_steps * b.samples <= rate * seconds
    )
    return sorted((batch for batch in quick if batch.size < ceiling), key=lambda b: b.samples)


def _next_repeat(standings: Standings, course: Course, affordable: float) -> Setting | None:
    settings = judging.finalists(standings, course)
    needed = sum(max(0, RACE.repeats - len(standings.repeats(own))) for own in settings)
    if len(settings) > 3 and not standings.repeats(settings[3]) and affordable < needed:
        del settings[3:]
    settings = [s for s in settings if s == course.baseline or standings.mean_score(s) < math.inf]
    if (done := min(len(standings.repeats(own)) for own in settings)) >= RACE.repeats:
        duels = judging.judge(standings, course).duels.items()
        unclear = (
            p for p, duel in duels if duel.speedup > RACE.worthwhile_lead and duel.interval[0] <= 1
        )
        settings = list(dict.fromkeys(setting for pair in unclear for setting in pair))
        done = min((len(standings.repeats(own)) for own in settings), default=RACE.most_repeats)
    waiting = [own for own in settings if len(standings.repeats(own)) == done < RACE.most_repeats]
    if done >= RACE.repeats and affordable < len(waiting):
        return None
    # Every other round goes backwards, so that a steady drift favours none.
    return waiting[-(done % 2)] if waiting else None
