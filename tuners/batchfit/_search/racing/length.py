"""How long each run trains, and how many samples judge it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from batchfit._errors import JobError
from batchfit._records.trial import Trial
from batchfit._search.racing import losses
from batchfit._search.racing.race_history import RaceHistory
from batchfit._search.racing.race_setup import RaceSetup
from batchfit._search.racing_policy import RACE


class Length(NamedTuple):
    """`held_out` is None where the user's own loop computes the losses."""

    seconds: float
    held_out: int | None

    def batch_size(self, race_setup: RaceSetup) -> int:
        """Of the held-out batches, which are all alike."""
        sizes = [batch.size for batch in race_setup.rates]
        count = self.held_out or 0
        return max((n for n in sizes if n <= count and count % n == 0), default=max(1, count))


def length_for(trials: Sequence[Trial], race_setup: RaceSetup, remaining: float) -> Length:
    """A race keeps its length, unless the baseline shows it to be needless, or a resumed job has
    time for a much longer one."""
    latest = next((trial for trial in reversed(trials) if trial.training), None)
    if latest is None or latest.training is None:
        return _affordable(race_setup, remaining)
    kept = Length(latest.training.race_seconds, latest.training.held_out_samples)
    race_history = RaceHistory(trials)
    if not latest.resumed:
        return kept._replace(seconds=_shortened(race_history, race_setup))
    if race_history.has_fallen and len(race_history.repeats(race_setup.baseline)) < RACE.repeats:
        return kept
    longer = _affordable(race_setup, remaining)
    return longer if longer.seconds > 1.5 * kept.seconds else kept


def seconds_needed(race_setup: RaceSetup, seconds: float) -> float:
    """For a whole race of this length."""
    return RACE.runs * (race_setup.dry_run.start_seconds + (1 + RACE.check_shares[1]) * seconds)


def _affordable(race_setup: RaceSetup, remaining: float) -> Length:
    each, batch = remaining / RACE.runs, race_setup.baseline.batch
    seconds = max(each - race_setup.dry_run.start_seconds, each / 3)
    held_out = None
    if race_setup.dry_run.owns_loop:
        sample = (len(RACE.checks) + 1) * RACE.forward_share / max(race_setup.rates.values())
        usual, most = (share * seconds / (1 + share) / sample for share in RACE.check_shares)
        held_out = _whole_batches(
            race_setup, min(max(usual, min(most, RACE.enough_held_out)), RACE.most_held_out)
        )
        seconds = max(seconds - held_out * sample, seconds / 2)
    elif size := race_setup.question.dataset_size:
        # A script's losses are on unseen samples for one epoch only.
        least = max(
            RACE.script_steps * batch.samples / race_setup.rates[batch], RACE.shortest_seconds
        )
        seconds = min(seconds, max(size / max(race_setup.rates.values()), least))
    enough = RACE.least_steps * batch.samples / race_setup.rates[batch]
    seconds = max(seconds, min(enough, remaining / RACE.fewest_runs))
    return Length(float(f"{max(seconds, 0.01):.2g}"), held_out)


def _whole_batches(race_setup: RaceSetup, wanted: float) -> int:
    if (size := race_setup.question.dataset_size) is not None:
        if size < RACE.least_samples:
            cause = f"{size} samples are too few to hold some out and learn from the rest"
            raise JobError("bad_dataset", f"{cause}; give more, or use another objective")
        wanted = min(wanted, size / 10)
    count = max(2, round(wanted))
    limits, sizes = race_setup.question.limits, [batch.size for batch in race_setup.rates]
    # A model whose sizes are limited may take no other.
    least = min(sizes) if max(limits.min_batch_size, limits.multiple_of) > 1 else count
    batch = max((size for size in sizes if 2 * size <= count), default=least)
    return max(1, count // batch) * batch


def _shortened(race_history: RaceHistory, race_setup: RaceSetup) -> float:
    """A script may end sooner, and a small dataset be learnt by heart."""
    seconds, runs = race_history.seconds, race_history.runs(race_setup.baseline)
    if len(race_history.trials) != 1 or not runs or not race_history.fell(run := runs[0]):
        return seconds
    last, final, needed = run.points[-1], losses.final_loss(run), seconds
    if last.seconds < seconds / 2:
        needed = last.seconds
    elif size := race_setup.question.dataset_size:
        epoch = last.seconds * size / (last.steps * race_setup.baseline.batch.samples)
        level = losses.seconds_to(run, final + 0.005 * ((run.start_loss or 0) - final))
        needed = 2 * max(level or seconds, epoch)
    needed = max(needed, RACE.shortest_seconds)
    return float(f"{needed:.2g}") if needed < seconds / 2 else seconds
