"""A race's answer in words: the loss that was reached, in what time, and what was not measured."""

from __future__ import annotations

from batchfit._records.learning import Learning
from batchfit._records.recommendation import Recommendation
from batchfit._search.racing.judging import PairedGain, Result
from batchfit._search.racing.race_setup import Candidate, RaceSetup
from batchfit._units import format_duration, format_loss


def learning_sentence(best: Recommendation, result: Result, race_setup: RaceSetup) -> str:
    race = best.learning
    assert race is not None
    raced, baseline = format_duration(race.race_seconds), race_setup.baseline
    loss = "held-out loss" if race_setup.dry_run.owns_loop else "the script's loss"
    if best.learning_rate is None:
        return f"Inconclusive: {_why_no_rate(race, loss)}"
    if best.verdict == "inconclusive":
        needed = format_duration(best.seconds_needed or 0)
        meanwhile = f"Stay with {_words(baseline)}"
        if any("baseline" in own.roles and own.outcome == "diverged" for own in race.curves):
            meanwhile = f"The baseline diverged: {_words(baseline)}"
        return f"Inconclusive: the race was cut short, and needs about {needed}. {meanwhile}."
    reached = "its loss hardly fell"
    if race.target_loss is not None and race.seconds_to_target:
        seconds = format_duration(race.seconds_to_target)
        reached = f"{loss} falls to {format_loss(race.target_loss)} in {seconds}"
    limit = (
        f"Only the first {raced} of training were raced; the rest, the schedule and the final "
        "accuracy were not measured."
    )
    if best.verdict == "keep":
        return f"Keep {_words(baseline)} on {best.device}: {reached}; {_why(race, result)}. {limit}"
    gain, whose = result.paired_gains.get((result.answer, baseline)), _baseline(race_setup)
    against = f"which {whose} did not always reach in {raced}"
    if gain and gain.is_exact:
        against = f"{_times(gain)} as quickly as {whose}"
    share = _share(result, race_setup)
    return f"Use {_words(result.answer)} on {best.device}: {reached}, {against}.{share} {limit}"


def _why_no_rate(race: Learning, loss: str) -> str:
    lowest = [curve.final_loss for curve in race.curves if curve.final_loss is not None]
    if not lowest or race.start_loss is None:
        cause = "every run diverged or failed" if race.curves else "no run came to its end"
        fix = "Lower `baseline.learning_rate`" if race.curves else "Raise `limits.time`"
        return f"{cause}, so there is no learning rate to give. {fix}."
    return (
        f"in {format_duration(race.race_seconds)} of training, {loss} went from "
        f"{format_loss(race.start_loss)} to {format_loss(min(lowest))} at best, too little to tell "
        "settings apart, so there is no learning rate to give. Raise `limits.time`, and check the "
        "data and the loss."
    )


def _why(race: Learning, result: Result) -> str:
    if result.fading:
        return f"{_words(result.fading[0])} was ahead, but its lead was shrinking too fast to last"
    for (rival, other), paired_gain in result.paired_gains.items():
        if (
            other == result.answer
            and paired_gain.target == race.target_loss
            and paired_gain.is_exact
        ):
            found = f"{_words(rival)} was {_times(paired_gain)} as quick"
            return f"nothing was proven to learn sooner: {found}"
    return "nothing was proven to learn sooner"


def _share(result: Result, race_setup: RaceSetup) -> str:
    """So that a gain from the rate alone is not credited to the batch size."""
    if result.answer.batch == race_setup.baseline.batch:
        return " The gain is from the learning rate alone."
    if result.tuned == race_setup.baseline:
        return " No other rate did better at the baseline's size."
    tuned, part = _words(result.tuned), result.paired_gains.get((result.answer, result.tuned))
    if part is None or not part.is_won(race_setup.question.tolerance):
        return f" The learning rate alone may give as much: {tuned} was not clearly slower."
    times = _times(part) if part.is_exact else f"at least {part.interval[0]:.2f}x"
    return (
        f" The batch size's own part is {times}: the time to loss {format_loss(part.target)} "
        f"against {tuned}, its best."
    )


def _baseline(race_setup: RaceSetup) -> str:
    whose = "your baseline" if race_setup.question.knows_baseline else "the assumed baseline"
    batch, rate = race_setup.baseline
    size = f"{batch.size} x {batch.accumulation}" if batch.accumulation > 1 else batch.size
    return f"{whose} ({size} at {rate:g})"


def _words(setting: Candidate) -> str:
    size, count = setting.batch
    steps = f" with {count} accumulation steps" if count > 1 else ""
    return f"batch size {size}{steps} at learning rate {setting.learning_rate:g}"


def _times(paired_gain: PairedGain) -> str:
    return "{:.2f}x (between {:.2f}x and {:.2f}x)".format(
        paired_gain.speedup, *paired_gain.interval
    )
