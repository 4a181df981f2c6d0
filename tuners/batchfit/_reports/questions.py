"""Which descriptors a stored report answers."""

from __future__ import annotations

from batchfit._descriptor.spec import Spec
from batchfit._reports.report import Report


def descriptors_of(report: Report) -> list[Spec]:
    """Its own. A report from before there were verdicts has a baseline of 32 also where none was
    stated, so it answers the descriptor without one too."""
    spec, best = report._question(), report.recommendation
    if best is None or best.verdict or spec.baseline.batch_size != 32:
        return [spec]
    unset = spec.baseline.model_copy(update={"batch_size": None})
    return [spec, spec.model_copy(update={"baseline": unset})]
