"""The answer in a sentence."""

from __future__ import annotations

import math

from batchfit._analysis.same_result import grounds, what_more
from batchfit._records.option_words import option_words
from batchfit._records.recommendation import Recommendation
from batchfit._search.bench import Point
from batchfit._search.gain import Gain, Ratio
from batchfit._search.history import NO_ROOM
from batchfit._search.loop import Outcome
from batchfit._search.objectives import OBJECTIVES
from batchfit._search.question import Question
from batchfit._units import format_bytes, format_duration, format_rate


def sentence(best: Recommendation, outcome: Outcome) -> str:
    why = None
    if best.verdict == "use" and (same := best.same_result):
        is_cast = best.dtype != outcome.history.question.baseline.dtype
        rounding = f", apart from rounding in {best.dtype}" if is_cast and not same.samples else ""
        why = f"{grounds(same)}{rounding}."
    return " ".join(filter(None, (_verdict(best, outcome), why, what_more(best, outcome.history))))


def _verdict(best: Recommendation, outcome: Outcome) -> str:
    assert outcome.answer is not None
    question, gain = outcome.history.question, outcome.answer.winner
    objective = OBJECTIVES[question.objective]
    setting = f"{_words(Point.of(best))} on {best.device}"
    if question.ranks > 1:
        setting = f"{_words(Point.of(best))} for each of {question.ranks} ranks"
    if best.accumulation_steps > 1:
        setting += (
            f"{', and' if best.options else ' with'} {best.accumulation_steps} accumulation steps"
        )
    if best.learning_rate:
        setting += f", at a learning rate of {best.learning_rate:g}"
    samples, tokens = question.mode.samples, question.mode.tokens
    speed = f"{format_rate(best._rate)} {samples}/s"
    if best.estimated:
        speed = f"an estimated {speed}"
    if best.tokens_per_second:
        speed += f" ({format_rate(best.tokens_per_second)} {tokens}/s)"
    if best.peak_memory_bytes:
        speed += f" in {format_bytes(best.peak_memory_bytes)}"
    figures, stays = objective.figures(best, speed), outcome.answer.point == question.baseline
    if best.verdict == "inconclusive":
        needed = format_duration(best.seconds_needed or 0)
        so_far = "Stay with" if stays and question.knows_baseline else "The best so far is"
        return (
            f"Inconclusive: the search was cut short, and needs about {needed}. "
            f"{so_far} {setting}: {figures}{_unproven_rival(gain) if stays else ''}."
        )
    if stays and best.baseline is None:
        return f"Measured {setting}: {figures}."
    has_rival = gain is not None and gain.point != question.baseline
    if stays and not has_rival and what_more(best, outcome.history):
        return f"Keep {setting}: {figures}."
    if stays and not objective.remark:
        return f"Keep {setting}: {figures}; {_why_it_stays(gain, question)}."
    # A search that was cut short, or held back, may not have reached the limit.
    is_partial = outcome.stop_reason != "converged" or outcome.history.whole_runs.is_capped
    so_far = " of those tried" if objective.remark and is_partial else ""
    opening = f"Use {setting}{objective.remark}{so_far}: {figures}"
    fallback = _fallback(best, outcome) if objective.remark else ""
    if not gain or stays:
        return f"{opening}.{fallback}"
    is_excluded = gain.seen.value < 1 and not outcome.history.can_answer(question.baseline)
    excuse = " The baseline is outside the limits or the dtypes asked for." if is_excluded else ""
    if gain.end_to_end:
        opening += f" for the model alone, and {format_rate(gain.seen.rate)} with your loader"
    elif gain.estimate:
        opening += " for the model alone; by an estimate with your loader"
    return f"{opening}, {_comparison(gain, question)}.{excuse}{fallback}"


def _unproven_rival(gain: Gain | None) -> str:
    if gain is None or gain.seen.value <= 1:
        return ""
    return f"; {_words(gain.point)} ran at {_times(gain.seen, gain)} its speed, not yet proven"


def _fallback(best: Recommendation, outcome: Outcome) -> str:
    """Why larger sizes that passed a brief trial are not the answer."""
    failed = (t for t in outcome.history.trials if t.purpose == "confirm" and t.status in NO_ROOM)
    size = min((t.batch_size for t in failed if t.batch_size > best.batch_size), default=None)
    return f" A longer run at {size} failed, so sizes close to it were left out." if size else ""


def _comparison(gain: Gain, question: Question) -> str:
    seen, baseline = gain.seen, question.baseline
    whose = "your baseline" if question.knows_baseline else "the assumed baseline"
    before = f"{whose} ({_words(baseline)})"
    how = (
        " for the model alone"
        if question.abilities.times_loader and gain.seen is gain.model
        else ""
    )
    if seen.interval[0] > 1 and seen.value > 1 + question.tolerance:
        text = f"{_times(seen, gain)} the speed of {before}{how}"
    else:
        text = f"with no proven gain over {before}: {_times(seen, gain)} its speed{how}"
    if _is_held_back(gain):
        text += f"; the model alone gains {gain.model.value:.2f}x"
    return text


def _why_it_stays(gain: Gain | None, question: Question) -> str:
    whose = "your baseline" if question.knows_baseline else "the assumed baseline"
    if gain is None or gain.point == question.baseline:
        if question.recipe:
            return "nothing that was tried shortens the run by enough"
        return f"there is no gain over {whose}"
    rival = _words(gain.point)
    if _is_held_back(gain):
        return (
            f"your loader is the limit: {rival} computes {gain.model.value:.2f}x as fast, "
            f"but ran at {_times(gain.seen, gain)}{_with_loader(gain)}"
        )
    return (
        f"there is no proven gain over {whose}: {rival} ran at {_times(gain.seen, gain)} its speed"
    )


def _with_loader(gain: Gain) -> str:
    return " with your loader" + ("" if gain.end_to_end else ", by an estimate")


def _is_held_back(gain: Gain) -> bool:
    """Whether the loader clearly takes away some of the model's own gain."""
    return gain.seen is not gain.model and gain.model.interval[0] > max(1, gain.seen.interval[1])


def _times(ratio: Ratio, gain: Gain) -> str:
    if not gain.is_from_long_runs or ratio.half_width == math.inf:
        return f"{ratio.value:.2f}x"
    return "{:.2f}x (between {:.2f}x and {:.2f}x)".format(ratio.value, *ratio.interval)


def _words(point: Point) -> str:
    precision = "" if point.dtype == "as-is" else f" in {point.dtype}"
    options = " + ".join(option_words(dict(point.options)))
    return " with ".join(filter(None, (f"batch size {point.batch_size}{precision}", options)))
