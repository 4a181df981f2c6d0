"""A race's answer in words: the loss that was reached, in what time, and what was not measured."""

from __future__ import annotations

from batchfit._records.learning import Learning
from batchfit._records.recommendation import Recommendation
from batchfit._search.racing.course import Course, Setting
from batchfit._search.racing.judging import Duel, Result
from batchfit._units import format_duration, format_loss


def learning_sentence(best: Recommendation, result: Result, course: Course) -> str:
    race = best.learning
    assert race is not None
    raced, baseline = format_duration(race.race_seconds), course.baseline
    loss = "held-out loss" if course.rehearsal.owns_loop else "the script's loss"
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
    gain, whose = result.duels.get((result.answer, baseline)), _baseline(course)
    against = f"which {whose} did not always reach in {raced}"
    if gain and gain.is_exact:
        against = f"{_times(gain)} as quickly as {whose}"
    share = _share(result, course)
    return f"Use {_words(result.answer)} on {best.device}: {reached}, {against}.{share} {limit}"


def _why_no_rate(race: Learning, loss: str) -> str:
    lowest = [curve.final_loss for curve in race.curves if curve.final_loss is not None]
    if not lowest or race.start_loss is None:
        cause = "every run diverged or failed" if race.curves else "no run came to its end"
        fix = "Lower baseline.learning_rate" if race.curves else "Raise limits.time"
        return f"{cause}, so there is no learning rate to give. {fix}."
    return (
        f"in {format_duration(race.race_seconds)} of training, {loss} went from "
        f"{format_loss(race.start_loss)} to {format_loss(min(lowest))} at best, too little to tell "
        "settings apart, so there is no learning rate to give. Raise limits.time, and check the "
        "data and the loss."
    )


def _why(race: Learning, result: Result) -> str:
    for (rival, other), duel in result.duels.items():
        if other == result.answer and duel.target == race.target_loss and duel.is_exact:
            return (
                f"nothing was proven to learn sooner: {_words(rival)} was {_times(duel)} as quick"
            )
    return "nothing was proven to learn sooner"


def _share(result: Result, course: Course) -> str:
    """So that a gain from the rate alone is not credited to the batch size."""
    if result.answer.batch == course.baseline.batch:
        return " The gain is from the learning rate alone."
    if result.tuned == course.baseline:
        return " No other rate did better at the baseline's size."
    tuned, part = _words(result.tuned), result.duels.get((result.answer, result.tuned))
    if part is None or not part.is_won(course.question.tolerance):
        return f" The learning rate alone may give as much: {tuned} was not clearly slower."
    times = _times(part) if part.is_exact else f"at least {part.interval[0]:.2f}x"
    return (
        f" The batch size's own part is {times}: the time to loss {format_loss(part.target)} "
        f"against {tuned}, its best."
    )


def _baseline(course: Course) -> str:
    whose = "your baseline" if course.question.knows_baseline else "the assumed baseline"
    batch, rate = course.baseline
    return (
        f"{whose} ({batch.size}{f' x {batch.accumulation}' * (batch.accumulation > 1)} at {rate:g})"
    )


def _words(setting: Setting) -> str:
    size, count = setting.batch
    steps = f" with {count} accumulation steps" * (count > 1)
    return f"batch size {size}{steps} at learning rate {setting.learning_rate:g}"


def _times(duel: Duel) -> str:
    return "{:.2f}x (between {:.2f}x and {:.2f}x)".format(duel.speedup, *duel.interval)
