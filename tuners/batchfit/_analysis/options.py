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
from batchfit._search.forecast import Forecast
from batchfit._search.history import NO_ROOM, History
from batchfit._search.option_tests import OptionTest
from batchfit._search.options import why_idle
from batchfit._search.question import Question
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import DOES_NOT_APPLY
from batchfit_probe.protocol.messages import ModelInfo, Note

_NO_TIME = "there was no time; raise `limits.time`"
_PICTURE_AXES = 4


def with_option_results(best: Recommendation, history: History, spec: Spec) -> Recommendation:
    """`options: auto` leaves out the options that are not for this kind of job."""
    question, point = history.question, Point.of(best)
    if not question.options or question.place is None:
        return best
    forecast, results = Forecast(history, 1.0), []
    for name in question.options:
        own = [test for test in history.option_tests if test.tried.name == name]
        own = [test for test in own if test.variant.dtype == best.dtype] or own
        results += [_result(test, history, best) for test in own]
        cause = OPTIONS[name].why_not(question.place)
        if not own and not (cause and spec.options == "auto"):
            cause = cause or why_idle(forecast, name, point) or _NO_TIME
            results.append(OptionResult(name=name, outcome="skipped", message=cause))
    parts = list(_speedup_parts(forecast, point))
    fields: dict[str, Any] = {"option_results": results, "speedup_parts": parts}
    if point.variant.compiles:
        fields["compile_seconds"] = next(
            (r.compile_seconds for r in results if r.outcome == "on" and OPTIONS[r.name].compiles),
            None,
        )
    return best._replace(**fields)


def _result(test: OptionTest, history: History, best: Recommendation) -> OptionResult:
    name, own = test.tried.name, history.variants[test.variant]
    value = dict(test.variant.options)[name]
    result = OptionResult(name=name, value=value, outcome="no_gain", **_figures(test))
    if test.is_admitted and best.options.get(name) == value:
        is_rescue = not history.variants[test.rival.variant].working
        return result._replace(
            outcome="on", message="nothing fits without it" if is_rescue else None
        )
    if not own.working and own.failures:
        failure = own.failures[-1]
        if (cause := _cause(failure)).startswith(DOES_NOT_APPLY):
            return result._replace(outcome="skipped", message=cause.removeprefix(DOES_NOT_APPLY))
        return result._replace(outcome="failed", message=cause)
    if test.gain is None:
        return result._replace(outcome="skipped", message=_NO_TIME)
    message: str | None
    if test.is_for_memory:
        message = f"it ran up to batch size {max(own.working, default=0)}, which did not pay"
    elif test.is_won:
        message = "another value won" if name in best.options else "the answer is another setting"
    else:
        message = None if test.gain < -test.doubt else "no gain beyond the noise and tolerance"
    outcome = "slower" if test.gain < -test.doubt else "no_gain"
    return result._replace(outcome=outcome, message=message)


def _cause(failure: Trial) -> str:
    cause = " ".join((failure.message or failure.status).partition("\n\n")[0].split())[:300]
    where = f"at batch size {failure.batch_size}, " if failure.status in NO_ROOM else ""
    return ("in the confirmation, " if failure.purpose == "confirm" else "") + where + cause


def _figures(test: OptionTest) -> dict[str, Any]:
    if (gain := test.gain) is None:
        return {}
    ours = next(trial for trial in test.ours if Point.of(trial) == test.point)
    theirs = test.theirs[0]
    figures: dict[str, Any] = {
        "batch_size": ours.batch_size,
        "speedup": math.exp(gain),
        "speedup_interval": (
            math.exp(gain - test.doubt),
            math.exp(gain + test.doubt),
        ),
    }
    if ours.peak_memory_bytes and theirs.peak_memory_bytes and ours.batch_size == theirs.batch_size:
        figures["memory_ratio"] = ours.peak_memory_bytes / theirs.peak_memory_bytes
    if OPTIONS[test.tried.name].compiles:
        # The first run, since a later one finds the compiler's cache.
        seconds = ours.compile_seconds or ours.first_step_seconds or 0
        seconds = max(0.0, seconds - (theirs.first_step_seconds or 0))
        figures |= {"recompiles": ours.recompiles, "graph_breaks": ours.graph_breaks}
        figures["compile_seconds"] = seconds
        saved = ours.batch_size / (theirs.samples_per_second or math.inf) * (1 - math.exp(-gain))
        if test.is_won and saved > 0:
            figures["payback_steps"] = math.ceil(seconds / saved)
    return figures


def _speedup_parts(forecast: Forecast, answer: Point) -> Iterator[SpeedupPart]:
    """Options by their runs, and batch sizes by the curves."""
    history, baseline = forecast.history, forecast.question.baseline
    earned = {test.variant: test for test in history.option_tests if test.is_admitted}
    path: list[OptionTest] = []
    variant = answer.variant
    while test := earned.pop(variant, None):
        path.insert(0, test)
        variant = test.rival.variant
    if not path or baseline.variant not in forecast.curves or None in (c.gain for c in path):
        return
    at = baseline
    for test in (*path, None):
        to = test.rival if test else answer
        if to != at:
            dtype = f" in {to.dtype}" if to.dtype != at.dtype else ""
            gain = forecast.log_rate(to) - forecast.log_rate(at)
            yield SpeedupPart(setting=f"batch size {to.batch_size}{dtype}", speedup=math.exp(gain))
        if test:
            at, name = test.point, test.tried.name
            (setting,) = option_words({name: dict(at.options)[name]})
            setting += f" at batch size {at.batch_size}" if at.batch_size != to.batch_size else ""
            yield SpeedupPart(setting=setting, speedup=math.exp(test.gain or 0))


def warn_of_compiling(spec: Spec, question: Question, model: ModelInfo | None) -> Iterator[Note]:
    is_compiled = spec.compile or "compile" in question.option_values
    if model and model.asks_for_xla and not is_compiled:
        yield Note(
            "xla_off",
            "The model is compiled for XLA, as Keras 3 does by default on a GPU, but was measured "
            "without it. Set `compile: true` to measure what you run.",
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
        fix = f"Measure that with `options: [{', '.join(likely)}]`."
        yield Note("try_options", f"Other settings may be faster, since {why}. {fix}")
