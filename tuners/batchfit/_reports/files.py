"""Reads a report that comes from outside."""

from __future__ import annotations

import itertools
import json
import os
import re
from pathlib import Path

from pydantic import ValidationError

from batchfit._descriptor.bounds import check_json, check_size
from batchfit._descriptor.documents import decode
from batchfit._errors import SpecError
from batchfit._records.base import LARGEST_NUMBER
from batchfit._reports.report import Report
from batchfit._reports.soundness import problems_in

MAX_REPORT_BYTES = 4 * 2**20
# A file may be indented, or saved as UTF-16, as PowerShell does.
_MAX_FILE_BYTES = 4 * MAX_REPORT_BYTES
_MAX_VALUES, _MAX_OBJECTS = 200_000, 20_000
_MOST_PROBLEMS = 10
# The patch of a JSON file is full of commas and braces, which cost nothing to parse.
_PATCH = re.compile(r'"patch": *+"(?:[^"\\]++|\\.)*+"')
_MOST_PATCHES = 100


def read_report(path: str | os.PathLike[str]) -> Report:
    try:
        with Path(path).open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise ValueError(f"is larger than {_MAX_FILE_BYTES // 2**20} MiB, which no report is")
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        message = f"{cause}; name a report that `batchfit tune --json` wrote"
        raise SpecError([("", message)], os.fspath(path)) from None
    return parse_report(raw, os.fspath(path))


def parse_report(raw: bytes, file: str | None = None) -> Report:
    try:
        text = decode(raw)
        check_json(_PATCH.sub("", text, _MOST_PATCHES), _MAX_VALUES, _MAX_OBJECTS)
        data = json.loads(text, parse_constant=_number, parse_float=_number, parse_int=_whole)
        check_size(data, file, _MAX_VALUES, depth=24, characters=len(raw))
        if isinstance(data, dict) and "trials" not in data and data.get("report"):
            data = data["report"]  # a job, as `batchfit jobs show --json` prints it
        if isinstance(data, dict):
            check_size(data.get("spec"), file)
        report = Report.model_validate(data)
    except ValidationError as error:
        raise SpecError(_problems(error), file) from None
    except SpecError:
        raise
    except (ValueError, RecursionError) as error:
        message = f"is not a report's JSON ({error}); write one with `batchfit tune --json`"
        raise SpecError([("", message)], file) from None
    if report.schema_version > Report.model_fields["schema_version"].default:
        raise SpecError([("schema_version", "is from a newer batchfit; upgrade this one")], file)
    if problems := list(itertools.islice(problems_in(report), _MOST_PROBLEMS)):
        fix = "use the report as batchfit wrote it"
        raise SpecError([(key, f"{cause}; {fix}") for key, cause in problems], file)
    return report


def _problems(error: ValidationError) -> list[tuple[str, str]]:
    # Only listing them would take seconds.
    if (count := error.error_count()) > 1000:
        return [("", f"has {count:,} faults; write a report with `batchfit tune --json`")]
    found = error.errors()[:_MOST_PROBLEMS]
    places = ([*e["loc"], e.get("ctx", {}).get("key")] for e in found)
    keys = (".".join(str(part) for part in place if part is not None) for place in places)
    return [(key[:300], e["msg"][:600]) for key, e in zip(keys, found, strict=True)]


def _number(text: str) -> float:
    if not abs(value := float(text)) < LARGEST_NUMBER:
        raise ValueError(f"{text[:20]} is beyond any measurement")
    return value


def _whole(text: str) -> int:
    _number(text)
    return int(text)
