"""What each option gained, lost or broke, and when options are worth asking for."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from batchfit._descriptor.spec import Spec
from batchfit._records.option_words import option_words
from batchfit._records.recommendation import OptionResult, Recommendation, SpeedupPart
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.contests import Contest
from batchfit._search.forecast import Forecast
from batchfit._search.history import NO_ROOM, History
from batchfit._search.options import is_memory_bound
from batchfit._search.question import Question
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import DOES_NOT_APPLY
from batchfit_probe.protocol.messages import ModelInfo, Note

_NO_TIME = "there was no time; raise limits.time"
_PICTURE_AXES = 4


def with_option_results(best: Recommendation, history: History, spec: Spec) -> Recommendation:
    """`options: auto` leaves out the options that are not for this kind of job."""
    question, point = history.question, Point.of(best)
    if not question.options or question.place is None:
        return best
    forecast, results = Forecast(history, 1.0), []
    for name in question.options:
        own = [contest for contest in history.contests if contest.tried.name == name]
        own = [contest for contest in own if contest.variant.dtype == best.dtype] or own
        results += [_result(contest, history, best) for contest in own]
        cause = OPTIONS[name].why_not(question.place)
        if not own and not (cause and spec.options == "auto"):
            cause = cause or _why_untried(name, forecast, point)
            results.append(OptionResult(name=name, outcome="skipped", message=cause))
    parts = list(_speedup_parts(forecast, point))
    fields: dict[str, Any] = {"option_results": results, "speedup_parts": parts}
    if point.variant.compiles:
        fields["compile_seconds"] = next(
            (r.compile_seconds for r in results if r.outcome == "on" and OPTIONS[r.name].compiles),
            None,
        )
    return best._replace(**fields)


def _why_untried(name: str, forecast: Forecast, point: Point) -> str:
    is_needed = not OPTIONS[name].saves_memory or is_memory_bound(forecast, point)
    return _NO_TIME if is_needed else "memory is not the limit"


def _result(contest: Contest, history: History, best: Recommendation) -> OptionResult:
    name, own = contest.tried.name, history.variants[contest.variant]
    value = dict(contest.variant.options)[name]
    result = OptionResult(name=name, value=value, outcome="no_gain", **_figures(contest))
    if contest.is_admitted and best.options.get(name) == value:
        is_rescue = not history.variants[contest.rival.variant].working
        return result._replace(outcome="on", message="nothing fits without it" * is_rescue or None)
    if not own.working and own.failures:
        failure = own.failures[-1]
        if (cause := _cause(failure)).startswith(DOES_NOT_APPLY):
            return result._replace(outcome="skipped", message=cause.removeprefix(DOES_NOT_APPLY))
        return result._replace(outcome="failed", message=cause)
    if contest.gain is None:
        return result._replace(outcome="skipped", message=_NO_TIME)
    message: str | None
    if contest.is_for_memory:
        message = f"it ran up to batch size {max(own.working, default=0)}, which did not pay"
    elif contest.is_won:
        message = "another value won" if name in best.options else "the answer is another setting"
    else:
        message = (
            None if contest.gain < -contest.doubt else "no gain beyond the noise and tolerance"
        )
    outcome = "slower" if contest.gain < -contest.doubt else "no_gain"
    return result._replace(outcome=outcome, message=message)


def _cause(failure: Trial) -> str:
    cause = " ".join((failure.message or failure.status).partition("\n\n")[0].split())[:300]
    where = f"at batch size {failure.batch_size}, " * (failure.status in NO_ROOM)
    return "in the confirmation, " * (failure.purpose == "confirm") + where + cause


def _figures(contest: Contest) -> dict[str, Any]:
    if (gain := contest.gain) is None:
        return {}
    ours = next(trial for trial in contest.ours if Point.of(trial) == contest.point)
    theirs = contest.theirs[0]
    figures: dict[str, Any] = {
        "batch_size": ours.batch_size,
        "speedup": math.exp(gain),
        "speedup_interval": (math.exp(gain - contest.doubt), math.exp(gain + contest.doubt)),
    }
    if ours.peak_memory_bytes and theirs.peak_memory_bytes and ours.batch_size == theirs.batch_size:
        figures["memory_ratio"] = ours.peak_memory_bytes / theirs.peak_memory_bytes
    if OPTIONS[contest.tried.name].compiles:
        # The first turn, since a later one finds the compiler's cache.
        seconds = ours.compile_seconds or ours.first_step_seconds or 0
        seconds = max(0.0, seconds - (theirs.first_step_seconds or 0))
        figures |= {"recompiles": ours.recompiles, "graph_breaks": ours.graph_breaks}
        figures["compile_seconds"] = seconds
        saved = ours.batch_size / (theirs.samples_per_second or math.inf) * (1 - math.exp(-gain))
        if contest.is_won and saved > 0:
            figures["payback_steps"] = math.ceil(seconds / saved)
    return figures


def _speedup_parts(forecast: Forecast, answer: Point) -> Iterator[SpeedupPart]:
    """Options by their turns, and batch sizes by the curves."""
    history, baseline = forecast.history, forecast.question.baseline
    earned = {contest.variant: contest for contest in history.contests if contest.is_admitted}
    path: list[Contest] = []
    variant = answer.variant
    while contest := earned.pop(variant, None):
        path.insert(0, contest)
        variant = contest.rival.variant
    if not path or baseline.variant not in forecast.curves or None in (c.gain for c in path):
        return
    at = baseline
    for contest in (*path, None):
        to = contest.rival if contest else answer
        if to != at:
            dtype = f" in {to.dtype}" * (to.dtype != at.dtype)
            gain = forecast.log_rate(to) - forecast.log_rate(at)
            yield SpeedupPart(setting=f"batch size {to.batch_size}{dtype}", speedup=math.exp(gain))
        if contest:
            at, name = contest.point, contest.tried.name
            (setting,) = option_words({name: dict(at.options)[name]})
            setting += f" at batch size {at.batch_size}" * (at.batch_size != to.batch_size)
            yield SpeedupPart(setting=setting, speedup=math.exp(contest.gain or 0))


def warn_of_compiling(spec: Spec, question: Question, model: ModelInfo | None) -> Iterator[Note]:
    is_compiled = spec.compile or "compile" in question.option_values
    if model and model.asks_for_xla and not is_compiled:
        yield Note(
            "xla_off",
            "The model is compiled for XLA, as Keras 3 does by default on a GPU, but was measured "
            "without it. Set compile: true to measure what you run.",
        )


def advise_options(
    best: Recommendation, question: Question, model: ModelInfo | None
) -> Iterator[Note]:
    """For a job without options. This is the one piece of advice that was not measured."""
    place = question.place
    if question.options or not place or not model or question.runtime != "native":
        return
    has_pictures = any(len(shape) == _PICTURE_AXES for shape in model.input_shapes)
    is_overhead = best.bottleneck == "overhead"
    signs = {
        "channels_last": has_pictures and "the model takes pictures",
        "fused_optimizer": is_overhead and "most of a step is fixed cost",
        "checkpointing": best.bottleneck == "memory" and "memory limits the batch",
        "compile": (is_overhead and "most of a step is fixed cost")
        or (place.device_kind in ("cuda", "rocm", "xpu") and "it runs uncompiled on a GPU"),
    }
    likely = {
        name: sign for name, sign in signs.items() if sign and not OPTIONS[name].why_not(place)
    }
    if likely:
        why = " and ".join(dict.fromkeys(likely.values()))
        fix = f"Measure that with --options {','.join(likely)}, or options: auto."
        yield Note("try_options", f"Other settings may be faster, since {why}. {fix}")
