"""What holds for every measured report, and so is asked of one that comes from outside."""

from __future__ import annotations

from collections.abc import Iterator

from pydantic import BaseModel

from batchfit._descriptor.names import DTYPES
from batchfit._records.recommendation import Recommendation
from batchfit._reports.report import Report

_Problems = Iterator[tuple[str, str]]
_MOST_DEVICES = 64
# Lists carry an answer in every row; a command, a patch and a race's curves may be long by right.
_LONGEST_ANSWER, _LONG_BY_RIGHT = 2**16, {"command", "patch", "learning"}
# A search or a report divides by these, or takes their logarithm.
_ABOVE_ZERO = {"batch_size", "accumulation_steps", "steps", "samples", "seconds"}
_ABOVE_ZERO |= {"learning_rate", "race_seconds"}
_RATES = {"samples_per_second", "end_to_end_samples_per_second", "speedup", "end_to_end_speedup"}
# The descriptor has its own rules, and a fitted line or a gradient may be below zero.
_UNCHECKED = {"spec", "rule_of_thumb", "options", "gradient"}
_LARGEST = {"batch_size": 2**31, "accumulation_steps": 2**31}
_LARGEST_LOSS = 1e308
# In characters. Lists show the first of these in every row.
_LONGEST = {"reason": 4096, "git_commit": 64, "command": 2**17, "patch": 2**21, "message": 2**15}
_LONGEST |= dict.fromkeys(("id", "kind", "name", "device", "device_name", "runtime", "code"), 256)
_LONGEST_OTHER = 2**14


def problems_in(report: Report) -> _Problems:
    yield from _out_of_range(report, "")
    if report.status == "succeeded" and not report.recommendation:
        yield "recommendation", "is missing from a report that succeeded"
    if len(report.devices) > _MOST_DEVICES:
        yield "devices", f"holds more than {_MOST_DEVICES} answers"
    if [trial.number for trial in report.trials] != list(range(len(report.trials))):
        yield "trials", "must be numbered from 0, in order"
    answers = {f"devices.{index}": best for index, best in enumerate(report.devices)}
    for key, best in ({"recommendation": report.recommendation} | answers).items():
        if best:
            yield from _against_its_question(report, best, key)


def _against_its_question(report: Report, best: Recommendation, key: str) -> _Problems:
    devices = report.environment.devices if report.environment else []
    if not any((best.device, best.device_name) == (d.id, d.name) for d in devices):
        yield key, "needs its device under environment.devices"
    if len(best.model_dump_json(exclude=_LONG_BY_RIGHT)) > _LONGEST_ANSWER:
        yield key, f"is longer than {_LONGEST_ANSWER:,} characters"
    if any(value < 1 for value in best.options.values()):
        yield f"{key}.options", "may hold only `true` and counts from 1"
    limits, size = report.spec.limits, best.batch_size
    # To keep the baseline is an answer wherever it lies.
    if best.verdict == "keep" and best.baseline and best.baseline.batch_size == size:
        return
    if not limits.min_batch_size <= size <= limits.max_batch_size or size % limits.multiple_of:
        yield f"{key}.batch_size", f"{size} is not a size that the report's own limits allow"


def _out_of_range(record: BaseModel, prefix: str) -> _Problems:
    for name, value in vars(record).items():
        if value is None or name in _UNCHECKED:
            continue
        is_list = isinstance(value, list | tuple)
        for index, item in enumerate(value if is_list else [value]):
            key = f"{prefix}{name}.{index}" if is_list else prefix + name
            if isinstance(item, BaseModel):
                yield from _out_of_range(item, f"{key}.")
            elif fault := _fault(name, item):
                yield key, fault
        if name.endswith("_interval") and value[0] > value[1]:
            yield prefix + name, "must be [low, high]"


def _fault(name: str, value: object) -> str | None:
    if isinstance(value, str):
        if len(value) > (most := _LONGEST.get(name, _LONGEST_OTHER)):
            return f"is longer than {most:,} characters"
        if name == "dtype" and value not in DTYPES:
            return f"{value[:40]!r} is none of {', '.join(DTYPES)}"
    elif isinstance(value, int | float):
        least = 1e-9 if name in _ABOVE_ZERO or name.removesuffix("_interval") in _RATES else 0
        least = -_LARGEST_LOSS if name.endswith("loss") else least
        if not least <= value <= _LARGEST.get(name, _LARGEST_LOSS if least < 0 else 2**62):
            return f"{value:.6g} cannot have been measured"
    return None
