"""Who has won a race. What the user runs today is left only for a proven gain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import geometric_mean, variance
from typing import NamedTuple

from batchfit._records.learning import TrainingRun
from batchfit._search.intervals import student
from batchfit._search.racing import losses
from batchfit._search.racing.course import Course, Setting
from batchfit._search.racing.standings import Standings
from batchfit._search.racing_policy import RACE


class Duel(NamedTuple):
    """Two settings' times to one loss, over their repeats."""

    target: float
    speedup: float
    half_width: float
    # False if the rival did not always get there, so that the speedup is only a lower bound.
    is_exact: bool

    @property
    def interval(self) -> tuple[float, float]:
        return self.speedup * math.exp(-self.half_width), self.speedup * math.exp(self.half_width)

    def is_won(self, tolerance: float) -> bool:
        return self.interval[0] > 1 and self.speedup > 1 + tolerance


class Result(NamedTuple):
    """`tuned` is the baseline's batch at its best rate, and `rival` the best of another batch."""

    answer: Setting
    tuned: Setting
    rival: Setting | None
    duels: dict[tuple[Setting, Setting], Duel]


def finalists(standings: Standings, course: Course) -> list[Setting]:
    """The baseline, its best rate, the best other batch if that is close, and a calmer rival."""
    baseline, (leader, *_) = course.baseline, standings.ranked(standings.first)

    def is_close(setting: Setting) -> bool:
        reached = losses.final_loss(standings.runs(setting)[0])
        needed = losses.seconds_to(standings.runs(leader)[0], reached)
        is_whole = standings.first[setting].status == "ok"
        return is_whole and (needed is None or needed >= RACE.close_share * standings.seconds)

    close = [own for own in standings.ranked(standings.first) if own == leader or is_close(own)]
    others = [setting for setting in close if setting.batch != baseline.batch]
    chosen = dict.fromkeys([baseline, standings.at(baseline.batch)[0], *others[:1]])
    left = [setting for setting in close if setting not in chosen]
    left.sort(key=lambda setting: not _is_calmer(course, setting, leader))
    return [*chosen, *left[:1]]


def judge(standings: Standings, course: Course) -> Result:
    baseline, tolerance = course.baseline, course.question.tolerance
    repeated = [own for own in standings.first if len(standings.repeats(own)) >= RACE.least_repeats]
    steady = [own for own in repeated if standings.mean_score(own) < math.inf]
    steady.sort(key=standings.mean_score)
    tuned = _best(standings, course, [own for own in steady if own.batch == baseline.batch])
    rival = _best(standings, course, [own for own in steady if own.batch != baseline.batch])
    tuned = tuned or baseline
    duels = {
        (ours, theirs): found
        for ours, theirs in ((tuned, baseline), (rival, baseline), (rival, tuned))
        if ours and ours != theirs and (found := duel(standings, ours, theirs))
    }

    def beats(ours: Setting, theirs: Setting) -> bool:
        return (ours, theirs) in duels and duels[ours, theirs].is_won(tolerance)

    answer = tuned if beats(tuned, baseline) else baseline
    if (
        rival
        and beats(rival, answer)
        and (rival, tuned) in duels
        and duels[rival, tuned].speedup > 1
    ):
        answer = rival
    return Result(answer, tuned, rival, duels)


def _best(standings: Standings, course: Course, ranked: Sequence[Setting]) -> Setting | None:
    """A short race flatters high rates and small batches, so a near tie goes to the calmer."""
    for setting in ranked[1:]:
        lead = duel(standings, ranked[0], setting)
        is_tie = lead and lead.is_exact and lead.speedup < RACE.tie_lead and lead.interval[0] <= 1
        if is_tie and _is_calmer(course, setting, ranked[0]):
            return setting
    return ranked[0] if ranked else None


def _is_calmer(course: Course, setting: Setting, other: Setting) -> bool:
    return course.noise(setting) < 0.9 * course.noise(other)


def duel(standings: Standings, ours: Setting, theirs: Setting) -> Duel | None:
    """At the lowest loss that all runs of both reached. A rival that starts well and then stalls
    is not beaten there, so it is also met halfway to our own lowest."""
    sides = standings.repeats(ours), standings.repeats(theirs)
    if min(map(len, sides)) < RACE.least_repeats or (start := standings.start_loss) is None:
        return None
    own, other = (max(map(losses.final_loss, side)) for side in sides)
    if own >= start:
        return None
    # A rival that hardly learns would set a target that says nothing.
    shared = max(own, min(other, (start + own) / 2))
    first, second = (_timed(*sides, target) for target in (shared, (shared + own) / 2))
    return second if second.interval[0] > 1 >= first.interval[0] else first


def _timed(ours: Sequence[TrainingRun], theirs: Sequence[TrainingRun], target: float) -> Duel:
    found = [[losses.seconds_to(run, target) for run in side] for side in (ours, theirs)]
    times = [[seconds or ours[0].race_seconds for seconds in side] for side in found]
    freedom = len(ours) + len(theirs) - 2
    pooled = sum(variance(map(math.log, side)) * (len(side) - 1) for side in times) / freedom
    half_width = student(pooled * (1 / len(ours) + 1 / len(theirs)), freedom)
    speedup = geometric_mean(times[1]) / geometric_mean(times[0])
    return Duel(target, speedup, half_width, all(found[1]))
