"""How long each run trains, and how many samples judge it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from batchfit._errors import JobError
from batchfit._records.trial import Trial
from batchfit._search.racing import losses
from batchfit._search.racing.course import Course
from batchfit._search.racing.standings import Standings
from batchfit._search.racing_policy import RACE


class Length(NamedTuple):
    """`held_out` is None where the user's own loop computes the losses."""

    seconds: float
    held_out: int | None

    def batch_size(self, course: Course) -> int:
        """Of the held-out batches, which are all alike."""
        sizes = [batch.size for batch in course.rates]
        count = self.held_out or 0
        return max((n for n in sizes if n <= count and count % n == 0), default=max(1, count))


def length_for(trials: Sequence[Trial], course: Course, remaining: float) -> Length:
    """A race keeps its length, unless the baseline shows it to be needless, or a resumed job has
    time for a much longer one."""
    latest = next((trial for trial in reversed(trials) if trial.training), None)
    if latest is None or latest.training is None:
        return _affordable(course, remaining)
    kept = Length(latest.training.race_seconds, latest.training.held_out_samples)
    standings = Standings(trials)
    if not latest.resumed:
        return kept._replace(seconds=_shortened(standings, course))
    if standings.has_fallen and len(standings.repeats(course.baseline)) < RACE.repeats:
        return kept
    longer = _affordable(course, remaining)
    return longer if longer.seconds > 1.5 * kept.seconds else kept


def seconds_needed(course: Course, seconds: float) -> float:
    """For a whole race of this length."""
    return RACE.runs * (course.rehearsal.start_seconds + (1 + RACE.check_shares[1]) * seconds)


def _affordable(course: Course, remaining: float) -> Length:
    each, batch = remaining / RACE.runs, course.baseline.batch
    seconds = max(each - course.rehearsal.start_seconds, each / 3)
    held_out = None
    if course.rehearsal.owns_loop:
        sample = (len(RACE.checks) + 1) * RACE.forward_share / max(course.rates.values())
        usual, most = (share * seconds / (1 + share) / sample for share in RACE.check_shares)
        held_out = _whole_batches(
            course, min(max(usual, min(most, RACE.enough_held_out)), RACE.most_held_out)
        )
        seconds = max(seconds - held_out * sample, seconds / 2)
    elif size := course.question.dataset_size:
        # A script's losses are on unseen samples for one epoch only.
        least = max(RACE.script_steps * batch.samples / course.rates[batch], RACE.shortest_seconds)
        seconds = min(seconds, max(size / max(course.rates.values()), least))
    enough = RACE.least_steps * batch.samples / course.rates[batch]
    seconds = max(seconds, min(enough, remaining / RACE.fewest_runs))
    return Length(float(f"{max(seconds, 0.01):.2g}"), held_out)


def _whole_batches(course: Course, wanted: float) -> int:
    if (size := course.question.dataset_size) is not None:
        if size < RACE.least_samples:
            cause = f"{size} samples are too few to hold some out and learn from the rest"
            raise JobError("bad_dataset", f"{cause}; give more, or use another objective")
        wanted = min(wanted, size / 10)
    count = max(2, round(wanted))
    limits, sizes = course.question.limits, [batch.size for batch in course.rates]
    # A model whose sizes are limited may take no other.
    least = min(sizes) if max(limits.min_batch_size, limits.multiple_of) > 1 else count
    batch = max((size for size in sizes if 2 * size <= count), default=least)
    return max(1, count // batch) * batch


def _shortened(standings: Standings, course: Course) -> float:
    """A script may end sooner, and a small dataset be learnt by heart."""
    seconds, runs = standings.seconds, standings.runs(course.baseline)
    if len(standings.trials) != 1 or not runs or not standings.fell(run := runs[0]):
        return seconds
    last, final, needed = run.points[-1], losses.final_loss(run), seconds
    if last.seconds < seconds / 2:
        needed = last.seconds
    elif size := course.question.dataset_size:
        epoch = last.seconds * size / (last.steps * course.baseline.batch.samples)
        level = losses.seconds_to(run, final + 0.005 * ((run.start_loss or 0) - final))
        needed = 2 * max(level or seconds, epoch)
    needed = max(needed, RACE.shortest_seconds)
    return float(f"{needed:.2g}") if needed < seconds / 2 else seconds
