"""A job on several devices is one job on each, and a report that sets them side by side."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from batchfit._analysis.prices import delivered_rate, merit
from batchfit._analysis.rule_of_thumb import rates_by_size
from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.recommendation import Crossover, Recommendation
from batchfit._reports.report import Report


def combine(spec: Spec, parts: Sequence[tuple[str, Report]]) -> Report:
    """`parts` has each device's name with its report."""
    reports = [report for _, report in parts]
    if len(parts) == 1:
        return reports[0]._replace(spec=spec)
    answered = [report for report in reports if report.recommendation]
    answered.sort(
        key=lambda report: merit(_best(report), report._question().objective), reverse=True
    )
    stopped = next((r for r in reports if r.status == "cancelled"), None)
    lead = answered[0] if answered else stopped or reports[0]
    trials = [trial for report in reports for trial in report.trials]
    fields: dict[str, object] = {
        "spec": spec,
        "elapsed_seconds": sum(report.elapsed_seconds for report in reports),
        "devices": [best for report in answered for best in report.devices],
        "trials": [trial._replace(number=n) for n, trial in enumerate(trials)],
        "warnings": _by_device((name, report.warnings) for name, report in parts)
        + [_failure(name, r.error) for name, r in parts if r.error and r is not lead],
        "advice": _by_device((name, report.advice) for name, report in parts),
    }
    if stopped:
        fields |= {"status": "cancelled", "stop_reason": "cancelled"}
    if lead.environment:
        others = [r.environment for r in reports if r.environment and r is not lead]
        devices = [device for found in (lead.environment, *others) for device in found.devices]
        fields["environment"] = lead.environment._replace(devices=devices)
    if len(answered) > 1:
        fields["crossover"] = crossover = _crossover(*answered[:2])
        fields["recommendation"] = _with_rival(answered[0], answered[1], crossover)
    return lead._replace(**fields)


def _best(report: Report) -> Recommendation:
    assert report.recommendation is not None
    return report.recommendation


def _by_device(parts: Iterable[tuple[str, list[Message]]]) -> list[Message]:
    named: dict[Message, list[str]] = {}
    for name, messages in parts:
        for message in messages:
            named.setdefault(message, []).append(name)
    return [
        Message(code=message.code, message=f"On {' and '.join(names)}: {message.message}")
        for message, names in named.items()
    ]


def _failure(name: str, error: Message) -> Message:
    cause = error.message.partition("\n")[0]
    return Message(code="device_failed", message=f"{name} gave no answer ({error.code}): {cause}")


def _curve(report: Report) -> tuple[list[float], list[float]]:
    best = _best(report)
    curve = best.dtype, best.options, best.runtime
    trials = (t for t in report.trials if (t.dtype, t.options, t.runtime) == curve)
    rates = rates_by_size(trials)
    return list(map(math.log, rates)), list(map(math.log, rates.values()))


def _crossover(first: Report, second: Report) -> Crossover | None:
    """Where the lead changes for the last time, within the sizes that both ran."""
    a, b = _curve(first), _curve(second)
    sizes = sorted(
        x for x in {*a[0], *b[0]} if max(a[0][0], b[0][0]) <= x <= min(a[0][-1], b[0][-1])
    )
    leads = np.interp(sizes, *a) - np.interp(sizes, *b)
    for index in reversed(range(len(sizes) - 1)):
        before, after = leads[index : index + 2]
        if before * after < 0 or (before == 0 and after):
            at = sizes[index] + (sizes[index + 1] - sizes[index]) * before / (before - after)
            above, below = (first, second) if after > 0 else (second, first)
            return Crossover(
                batch_size=round(math.exp(at)), below=_label(below), above=_label(above)
            )
    return None


def _label(report: Report) -> str:
    best = _best(report)
    is_gpu = report.environment and ":" in best.device
    name = f" ({report.environment.devices[0].name})" if report.environment and is_gpu else ""
    return best.device + name + (f" with {best.runtime}" if report.spec.runtime != "native" else "")


def _with_rival(first: Report, second: Report, crossover: Crossover | None) -> Recommendation:
    best = _best(first)
    times = delivered_rate(best) / delivered_rate(_best(second))
    sentence = f"That is {times:.2f}x the best of {_label(second)}"
    if crossover:
        sentence += f"; {crossover.below} is the faster below batch size {crossover.batch_size}"
    reason = f"{best.reason} {sentence}. Each result holds for its own device only."
    return best._replace(reason=reason)
