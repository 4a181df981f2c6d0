"""Whether a service's answer is for the caller's files, since the service runs its own."""

from __future__ import annotations

from pathlib import Path

from batchfit import BatchfitError, Report, Spec
from batchfit._reports.resources import Reason
from batchfit._reports.values import shown
from batchfit_probe.project.files import is_unchanged


def has_own_copy(spec: Spec) -> bool:
    source = spec._sources()["model.source"]
    return source.is_local and (file := source.find(Path(spec.root))) is not None and file.is_file()


def differences(spec: Spec, report: Report | None) -> list[Reason]:
    """Only code counts, since the caller may keep a sample of the data, or none."""
    if not (report and report.workload and has_own_copy(spec)):
        return []
    for name, digest in report.workload.files.items():
        file = Path(spec.root, name)
        is_code = name.endswith((".py", ".ipynb")) and not Path(name).is_absolute()
        if is_code and file.is_file() and not is_unchanged(file, digest):
            where = f"in {shown(report.spec.root)}, which differs from yours"
            fix = "Update that copy, or tune without the service"
            message = f"The service measured its own {shown(name)}, {where}. {fix}."
            return [Reason(code="file_changed", message=message)]
    return []


def require_same(spec: Spec, report: Report) -> None:
    if reasons := differences(spec, report):
        raise BatchfitError(reasons[0].message)
