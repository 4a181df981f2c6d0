"""What differs between two reports beside their figures: the descriptor, the code, the machine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from batchfit._records.changes import Difference
from batchfit._reports.report import Report
from batchfit._reports.values import flattened, shown_apart

_MOST_FILES = _MOST_PACKAGES = 10


def differences(before: Report, after: Report) -> Iterator[Difference]:
    for kind, read in (("descriptor", _descriptor), ("code", _code), ("machine", _machine)):
        then, now = read(before), read(after)
        # A job that failed early has recorded no machine.
        yield from _unequal(kind, then, now) if then and now else ()
    if before.workload and after.workload:
        yield from _files(before.workload.files, after.workload.files)
        yield from _packages(before.workload.packages, after.workload.packages)


def _unequal(kind: Any, then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Difference]:
    for key in {**then, **now}:
        if (old := then.get(key)) != (new := now.get(key)):
            before, after = shown_apart(old, new)
            yield Difference(kind=kind, key=key, before=before, after=after)


def _descriptor(report: Report) -> dict[str, Any]:
    # Each checkout has a folder of its own.
    return flattened(report.spec.model_dump(mode="json", exclude={"root"}))


def _code(report: Report) -> dict[str, Any]:
    model, commit = report.workload, report.git_commit
    return {
        "commit": commit and commit[:10] + (" with changes" if report.git_dirty else ""),
        "parameters": model and f"{model.parameters:,}",
        "trainable parameters": model
        and (
            "all"
            if model.trainable_parameters == model.parameters
            else f"{model.trainable_parameters:,}"
        ),
        "hub revision": model and model.revision,
    }


def _machine(report: Report) -> dict[str, Any]:
    if (host := report.environment) is None:
        return {}
    return {
        "device": ", ".join(sorted(f"{device.kind} ({device.name})" for device in host.devices)),
        "driver": host.driver,
        "framework": f"{host.framework} {host.framework_version}",
        "threads": host.threads,
        "Python": host.python_version,
        "host": host.host,
        "batchfit": host.batchfit_version,
    }


def _files(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Difference]:
    changed = [name for name in sorted({*then, *now}) if then.get(name) != now.get(name)]
    for name in changed[:_MOST_FILES]:
        old, new = (files[name][:8] if name in files else "not used" for files in (then, now))
        yield Difference(kind="code", key=name, before=old, after=new)
    if (more := len(changed) - _MOST_FILES) > 0:
        yield Difference(kind="code", key=f"{more:,} more files", before="", after="changed")


def _packages(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[Difference]:
    """Only those that both jobs imported. A report does not know the versions of the others."""
    changed = [name for name in sorted(then.keys() & now.keys()) if then[name] != now[name]]
    for name in changed[:_MOST_PACKAGES]:
        old, new = shown_apart(then[name], now[name])
        yield Difference(kind="machine", key=f"package {name}", before=old, after=new)
    if (more := len(changed) - _MOST_PACKAGES) > 0:
        yield Difference(kind="machine", key=f"{more:,} more packages", before="", after="changed")
