"""Words a message's remedies in the names that its reader types: flags, keywords or keys.

A message names a descriptor key between backticks, as `limits.time` or `limits.time: 20m`.
Nothing outside backticks is read as a key, so a quoted traceback stays as it is.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import TypeVar

import yaml

from batchfit._descriptor.spec import Spec
from batchfit._records.report import ReportRecord
from batchfit._units import format_bytes, format_time_limit

_Report = TypeVar("_Report", bound=ReportRecord)

FLAGS = {
    "dataset.inputs": "--input",
    "dataset.classes": "--classes",
    "dataset.source": "--dataset",
    "dataset.sequence_length": "--sequence-length",
    "dataset.new_tokens": "--new-tokens",
    "model.task": "--task",
    "baseline.batch_size": "--baseline",
    "baseline.learning_rate": "--learning-rate",
    "limits.memory": "--memory",
    "limits.headroom": "--headroom",
    "limits.time": "--time",
    "limits.min_batch_size": "--min-batch-size",
    "limits.max_batch_size": "--max-batch-size",
    "limits.multiple_of": "--multiple-of",
    "limits.effective_batch_size": "--effective-batch-size",
    "limits.latency_ms": "--latency-ms",
    "mode": "--mode",
    "device": "--device",
    "dtypes": "--dtypes",
    "options": "--options",
    "objective": "--objective",
    "sampler": "--sampler",
    "price_per_hour": "--price-per-hour",
    "runtime": "--runtime",
    "framework": "--framework",
    "interpreter": "--interpreter",
    "allow_uploads": "--allow-uploads",
}
_SWITCHES = {
    ("compile", "true"): "--compile",
    ("compile", "false"): "--no-compile",
    ("allow_unprotected_files", "true"): "--allow-unprotected-files",
}
_DOTTED = r"(?:limits|baseline|model|dataset)(?:\.\w+)+"
# An undotted key counts only with a value, since `loss` or `device` may be the user's own name.
_KEY = re.compile(rf"`({_DOTTED}|(?:{'|'.join(Spec.model_fields)})(?=: ))(?:: ([^`\n]+))?`")
_RAISE = re.compile(r"\b([Rr])aise `(limits\.(?:time|memory|headroom))`")
# Only after these words is a flag batchfit's, and not one of the user's script.
_FLAG = re.compile(
    rf"\b(add|pass|with|or|leave) ({'|'.join(FLAGS.values())})(?![\w-])"
    r"(?: (?!out\b)(\S*[^\s.,;)]))?"
)
_SET = re.compile(r"--set (?:'([\w.]+)=([^']*)'|([\w.]+)=([^\s`,]+))")


def with_values(message: str, spec: Spec) -> str:
    """Says how far to raise a limit: to twice what the job had."""
    limits = spec.limits
    doubled = {
        "limits.time": format_time_limit(2 * limits.time),
        "limits.memory": limits.memory and format_bytes(2 * limits.memory).replace(" ", ""),
        "limits.headroom": f"{min(0.5, max(0.1, 2 * limits.headroom)):.0%}",
    }

    def use(found: re.Match[str]) -> str:
        verb, value = "Use" if found[1] == "R" else "use", doubled[found[2]]
        return f"{verb} `{found[2]}: {value}`" if value else found[0]

    return _RAISE.sub(use, message)


def as_flags(message: str) -> str:
    return _KEY.sub(lambda found: f"`{_flag(found[1], found[2])}`", message)


def _flag(key: str, value: str | None) -> str:
    if value is None:
        return FLAGS.get(key, f"--set {key}")
    if switch := _SWITCHES.get((key, value)):
        return switch
    if key in FLAGS and value != "null":
        return shlex.join([FLAGS[key], value.strip("[]").replace(", ", ",")])
    return shlex.join(["--set", f"{key}={value}"])


def as_keys(message: str) -> str:
    """For a page or a descriptor file, which have no flags."""
    keys = {flag: key for key, flag in FLAGS.items()}

    def key_for(flag: re.Match[str]) -> str:
        return f"{flag[1]} {keys[flag[2]]}" + (f": {flag[3]}" if flag[3] else "")

    message = _SET.sub(lambda found: ": ".join(filter(None, found.groups())), message)
    return _FLAG.sub(key_for, message)


def as_keywords(message: str) -> str:
    """For a caller of `batchfit.tune`."""

    def keyword(found: re.Match[str]) -> str:
        section, _, key = found[1].partition(".")
        if found[2] is None or section == "model":
            return found[0]
        try:
            value = yaml.safe_load(found[2])
        except yaml.YAMLError:  # the backticks were the user's
            return found[0]
        return f"`{section}={ ({key: value} if key else value)!r}`"

    return _KEY.sub(keyword, message)


def reworded(report: _Report, reword: Callable[[str], str]) -> _Report:
    """A copy of the report with `reword` applied to its answers' reasons and its messages."""
    best, *devices = (
        answer and answer.model_copy(update={"reason": reword(answer.reason)})
        for answer in (report.recommendation, *report.devices)
    )
    (error,), warnings, advice = (
        [note and note.model_copy(update={"message": reword(note.message)}) for note in notes]
        for notes in ([report.error], report.warnings, report.advice)
    )
    changed = {"recommendation": best, "devices": devices, "error": error}
    return report.model_copy(update=changed | {"warnings": warnings, "advice": advice})
