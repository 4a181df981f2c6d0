"""Who has won a race. What the user runs today is left only for a proven gain."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, geometric_mean, variance
from typing import NamedTuple

from batchfit._records.learning import TrainingRun
from batchfit._search.intervals import student
from batchfit._search.racing import losses
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import Candidate, RaceSetup
from batchfit._search.racing_policy import RACE


class PairedGain(NamedTuple):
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

    answer: Candidate
    tuned: Candidate
    rival: Candidate | None
    paired_gains: dict[tuple[Candidate, Candidate], PairedGain]
    # Those that led the baseline by a higher rate, and were losing that lead.
    fading: Sequence[Candidate] = ()


def finalists(race_history: RaceHistory, race_setup: RaceSetup) -> list[Candidate]:
    """The baseline, its best rate, the best other batch if that is close, and a calmer rival."""
    baseline, (leader, *_) = race_setup.baseline, race_history.ranked(race_history.first)

    def is_close(setting: Candidate) -> bool:
        reached = losses.final_loss(race_history.runs(setting)[0])
        needed = losses.seconds_to(race_history.runs(leader)[0], reached)
        is_whole = race_history.first[setting].status == "ok"
        return is_whole and (needed is None or needed >= RACE.close_share * race_history.seconds)

    close = [
        own for own in race_history.ranked(race_history.first) if own == leader or is_close(own)
    ]
    others = [setting for setting in close if setting.batch != baseline.batch]
    chosen = dict.fromkeys([baseline, race_history.at(baseline.batch)[0], *others[:1]])
    left = [setting for setting in close if setting not in chosen]
    left.sort(key=lambda setting: not _is_calmer(race_setup, setting, leader))
    return [*chosen, *left[:1]]


def judge(race_history: RaceHistory, race_setup: RaceSetup) -> Result:
    baseline, tolerance = race_setup.baseline, race_setup.question.tolerance
    repeated = [
        own for own in race_history.first if len(race_history.repeats(own)) >= RACE.least_repeats
    ]
    steady = [own for own in repeated if race_history.mean_score(own) < math.inf]
    steady.sort(key=race_history.mean_score)
    fading = [own for own in steady if _is_fading(race_history, race_setup, own)]
    at_own = [own for own in steady if own.batch == baseline.batch]
    tuned = _best(race_history, race_setup, at_own) or baseline
    lasting = _best(race_history, race_setup, [s for s in at_own if s not in fading]) or baseline
    others = [own for own in steady if own.batch != baseline.batch and own not in fading]
    rival = _best(race_history, race_setup, others)
    pairs = (
        (tuned, baseline),
        (lasting, baseline),
        (rival, baseline),
        (rival, tuned),
        (rival, lasting),
    )
    paired_gains = {
        (ours, theirs): found
        for ours, theirs in pairs
        if ours and ours != theirs and (found := paired_gain(race_history, ours, theirs))
    }

    def beats(ours: Candidate, theirs: Candidate) -> bool:
        return (ours, theirs) in paired_gains and paired_gains[ours, theirs].is_won(tolerance)

    answer = lasting if beats(lasting, baseline) else baseline
    over_own = paired_gains.get((rival, lasting)) if rival else None
    if rival and beats(rival, answer) and over_own and over_own.speedup > 1:
        answer = rival
    return Result(answer, tuned, rival, paired_gains, fading)


def _is_fading(race_history: RaceHistory, race_setup: RaceSetup, setting: Candidate) -> bool:
    """A high rate falls fast and then levels off. Its lead counts only if, shrinking as it did
    in the race's second half, it would outlast many doublings of the time."""
    sides = race_history.repeats(setting), race_history.repeats(race_setup.baseline)
    if not _is_calmer(race_setup, race_setup.baseline, setting) or not sides[1]:
        return False
    earlier, lead = (
        fmean(losses.loss_at(run, share) for run in sides[1])
        - fmean(losses.loss_at(run, share) for run in sides[0])
        for share in (0.5, 1)
    )
    return 0 < lead < RACE.lasting_doublings * (earlier - lead)


def _best(
    race_history: RaceHistory, race_setup: RaceSetup, ranked: Sequence[Candidate]
) -> Candidate | None:
    """A short race flatters high rates and small batches, so a near tie goes to the calmer."""
    for setting in ranked[1:]:
        lead = paired_gain(race_history, ranked[0], setting)
        is_tie = lead and lead.is_exact and lead.speedup < RACE.tie_lead and lead.interval[0] <= 1
        if is_tie and _is_calmer(race_setup, setting, ranked[0]):
            return setting
    return ranked[0] if ranked else None


def _is_calmer(race_setup: RaceSetup, setting: Candidate, other: Candidate) -> bool:
    return race_setup.noise(setting) < 0.9 * race_setup.noise(other)


def paired_gain(race_history: RaceHistory, ours: Candidate, theirs: Candidate) -> PairedGain | None:
    """At the lowest loss that all runs of both reached. A rival that starts well and then stalls
    is not beaten there, so it is also met halfway to our own lowest."""
    sides = race_history.repeats(ours), race_history.repeats(theirs)
    if min(map(len, sides)) < RACE.least_repeats or (start := race_history.start_loss) is None:
        return None
    own, other = (max(map(losses.final_loss, side)) for side in sides)
    if own >= start:
        return None
    # A rival that hardly learns would set a target that says nothing.
    shared = max(own, min(other, (start + own) / 2))
    first, second = (_timed(*sides, target) for target in (shared, (shared + own) / 2))
    return second if second.interval[0] > 1 >= first.interval[0] else first


def _timed(ours: Sequence[TrainingRun], theirs: Sequence[TrainingRun], target: float) -> PairedGain:
    found = [[losses.seconds_to(run, target) for run in side] for side in (ours, theirs)]
    times = [[seconds or ours[0].race_seconds for seconds in side] for side in found]
    freedom = len(ours) + len(theirs) - 2
    pooled = sum(variance(map(math.log, side)) * (len(side) - 1) for side in times) / freedom
    half_width = student(pooled * (1 / len(ours) + 1 / len(theirs)), freedom)
    speedup = geometric_mean(times[1]) / geometric_mean(times[0])
    return PairedGain(target, speedup, half_width, all(found[1]))
