"""Reads a report that comes from outside."""

from __future__ import annotations

import json
import os
from pathlib import Path

from pydantic import ValidationError

from batchfit._descriptor.documents import check_size
from batchfit._errors import SpecError
from batchfit._reports.report import Report

MAX_REPORT_BYTES = 4 * 2**20
_MAX_VALUES = 200_000


def read_report(path: str | os.PathLike[str]) -> Report:
    try:
        raw = Path(path).read_bytes()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        message = f"{cause}; name a report that `batchfit tune --json` wrote"
        raise SpecError([("", message)], os.fspath(path)) from None
    return parse_report(raw, os.fspath(path))


def parse_report(raw: bytes, file: str | None = None) -> Report:
    try:
        data = json.loads(raw, parse_constant=_number, parse_float=_number, parse_int=_whole)
        check_size(data, file, _MAX_VALUES, depth=24)
        if isinstance(data, dict) and "trials" not in data and data.get("report"):
            data = data["report"]  # a job, as `batchfit jobs show --json` prints it
        report = Report.model_validate(data)
    except ValidationError as error:
        problems = [(".".join(map(str, e["loc"])), e["msg"]) for e in error.errors()[:10]]
        raise SpecError(problems, file) from None
    except SpecError:
        raise
    except (ValueError, RecursionError) as error:
        message = f"is not a report's JSON ({error}); write one with `batchfit tune --json`"
        raise SpecError([("", message)], file) from None
    if report.schema_version > Report.model_fields["schema_version"].default:
        raise SpecError([("schema_version", "is from a newer batchfit; upgrade this one")], file)
    known = {(d.id, d.name) for d in report.environment.devices} if report.environment else set()
    for best in filter(None, (report.recommendation, *report.devices)):
        rates = (best.samples_per_second, (best.loader and best.loader.samples_per_second) or 1)
        if (best.device, best.device_name) not in known or not all(1e-9 < r < 1e15 for r in rates):
            message = "needs a measured rate, and its device under environment.devices"
            raise SpecError([("recommendation", message)], file)
    return report


def _number(text: str) -> float:
    if not abs(value := float(text)) < 1e30:
        raise ValueError(f"{text[:20]} is beyond any measurement")
    return value


def _whole(text: str) -> int:
    _number(text)
    return int(text)
