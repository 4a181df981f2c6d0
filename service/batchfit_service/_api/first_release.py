"""What the first release's client can read. It validates replies as strictly as users' input.

This describes that release, so it never grows: what is not listed here is kept from that client.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

# It sends its HTTP library's default.
USER_AGENT_PREFIX = "python-httpx2/"

_Json = dict[str, Any]
# Gives a value as that client may have it, or raises `UnreadableError`.
_Rule = Callable[[Any], Any]


class UnreadableError(Exception):
    """The value has no faithful form in the first release."""


def _anything(value: Any) -> Any:
    return value


def _where(is_readable: Callable[[Any], object]) -> _Rule:
    def rule(value: Any) -> Any:
        if not is_readable(value):
            raise UnreadableError
        return value

    return rule


def _one_of(words: str) -> _Rule:
    return _where(words.split().__contains__)


def _else(words: str, fallback: str | None) -> _Rule:
    return lambda value: value if value in words.split() else fallback


def _source(words: str) -> _Rule:
    """`words` are whole values, or schemes with their colon."""
    return _where(lambda text: "".join(str(text).partition(":")[:2]) in words.split())


def _each(rule: _Rule) -> _Rule:
    return lambda items: [rule(item) for item in items]


def _record(required: str = "", **rules: _Rule) -> _Rule:
    """It ignores keys that it does not know."""

    def rule(data: _Json) -> _Json:
        if any(data.get(key) is None for key in required.split()):
            raise UnreadableError
        return {k: v if v is None else rules.get(k, _anything)(v) for k, v in data.items()}

    return rule


def _section(plain: str = "", **rules: _Rule) -> _Rule:
    """It fails on keys that it does not know."""
    keys, check = {*plain.split(), *rules}, _record("", **rules)
    return lambda data: check({key: value for key, value in data.items() if key in keys})


def _or_none(rule: _Rule) -> _Rule:
    def lenient(value: Any) -> Any:
        with contextlib.suppress(UnreadableError):
            return rule(value)
        return None

    return lenient


@functools.cache
def _plugins(group: str) -> list[str]:
    return [entry.name.lower() for entry in metadata.entry_points(group=group)]


_DTYPE = _one_of("fp64 as-is fp32 tf32 bf16 fp16 bf16-true fp16-true")
_TENSOR_DTYPE = _one_of("float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 bool")
_TASK = _one_of(
    "auto text2text-generation automatic-speech-recognition fill-mask text-generation "
    "text-classification token-classification question-answering image-classification "
    "object-detection image-segmentation image-to-text audio-classification feature-extraction"
)


@functools.cache
def _spec(has_plugins: bool) -> _Rule:
    schemes = "".join(f" {name}:" for name in _plugins("batchfit.model_sources") if has_plugins)
    frameworks = "".join(f" {name}" for name in _plugins("batchfit.frameworks") if has_plugins)
    return _section(
        "name device tolerance world_size price_per_hour root interpreter seed",
        model=_section(
            "args",
            source=_source("torchvision: timm: hf: keras: onnx: python: live:" + schemes),
            task=_TASK,
        ),
        dataset=_section(
            "classes args size sequence_length",
            inputs=_each(_section("shape name high", dtype=_TENSOR_DTYPE)),
            batch=_source("python: live:"),
            source=_source("python: imagefolder: npz: live:"),
        ),
        framework=_one_of("auto torch tensorflow mindspore tvm" + frameworks),
        runtime=_one_of("native tvm" + frameworks),
        mode=_one_of("train infer"),
        loss=_source("auto cross_entropy mse python: live:"),
        optimizer=_source("adamw adam sgd python: live:"),
        compile=_where(lambda value: isinstance(value, bool)),
        dtypes=lambda value: value if value == "auto" else _each(_DTYPE)(value),
        objective=_one_of("throughput largest energy"),
        baseline=_section("batch_size", dtype=_DTYPE),
        limits=_section(
            "min_batch_size max_batch_size multiple_of effective_batch_size memory headroom "
            "latency_ms time"
        ),
        sampler=_one_of("guided tpe gp random grid"),
    )


# It would drop the options, and take the figures for those of the plain model.
_NO_OPTIONS = _where(lambda options: not options)
_LATENCY = _or_none(_record("p50 p95 calls"))
_FIGURE = _or_none(_record("value basis", basis=_else("measured", "extrapolated")))
_FIGURES = (
    "step_ms sample_ms fixed_memory_bytes sample_memory_bytes efficient_batch_size "
    "largest_batch_size"
)
answer = _record(
    "batch_size dtype device confirmed samples_per_second reason",
    options=_NO_OPTIONS,
    latency_ms=_LATENCY,
    baseline=_or_none(_record("batch_size dtype samples_per_second")),
    bottleneck=_else("compute overhead memory input transfer", None),
    loader=_or_none(_record("workers")),
    step=_or_none(_record("compute_ms")),
    rule_of_thumb=_record("", **dict.fromkeys(_FIGURES.split(), _FIGURE)),
    flops=_or_none(_record("per_second")),
)
comparison = _record(rows=_each(_record("samples_per_second", result=answer)))
_TRIAL = _record(
    "number batch_size dtype device",
    options=_NO_OPTIONS,
    purpose=_else("search finalist confirm baseline", "finalist"),
    status=_else(
        "ok oom over_budget size_limit unsupported numerics timeout crashed error", "pruned"
    ),
    latency_ms=_LATENCY,
)


def trial(data: _Json) -> _Json:
    reduced: _Json = _TRIAL(data)
    if reduced["status"] != data["status"]:
        reduced["message"] = ": ".join(filter(None, (data["status"], data.get("message"))))
    return reduced


def job(data: _Json) -> _Json:
    """A client that lacks a plugin fails on its names. That it has ours is known only from a job
    that such a client sent."""
    spec = _spec(has_plugins=data.get("submitted_by") is None)
    report = _record(
        spec=spec,
        status=_one_of("succeeded failed cancelled"),
        stop_reason=_else("converged cancelled failed", "time_limit"),
        origin=_else("local published", "service"),
        workload=_or_none(
            _record(
                "model_class parameters trainable_parameters input_shapes",
                weights=_else("random pretrained", "own"),
            )
        ),
        recommendation=answer,
        devices=_each(answer),
        trials=lambda trials: list(filter(None, map(_or_none(trial), trials))),
    )
    status = _one_of("queued running succeeded failed cancelled")
    reduced: _Json = _record(status=status, spec=spec, recommendation=answer, report=report)(data)
    return reduced


def question(spec: Mapping[str, Any]) -> object:
    """For what holds no descriptor, such as a stored answer: is it to a question of that time?"""
    return _spec(has_plugins=True)(spec)
