"""The service's log, on standard error. No request's address or headers are written to it."""

from __future__ import annotations

import json
import logging
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    """One line for each record, as text or as JSON."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "job_id": getattr(record, "job_id", None),
            "message": super().format(record),
        }
        if self._as_json:
            return json.dumps({key: value for key, value in entry.items() if value})
        job = f" job {entry['job_id']}:" if entry["job_id"] else ""
        return f"{entry['time']} {entry['level']}{job} {entry['message']}"


def configure_logging(as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("batchfit").setLevel(logging.INFO)
