"""A stated baseline of 32 becomes part of a question's key"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_Json = dict[str, Any]
# The descriptor's defaults as of this revision, which keys leave out. All the others are null.
_DEFAULTS = {
    "framework": "auto",
    "runtime": "native",
    "mode": "train",
    "loss": "auto",
    "optimizer": "adamw",
    "compile": False,
    "options": [],
    "dtypes": "auto",
    "objective": "throughput",
    "tolerance": 0.02,
    "world_size": 1,
    "sampler": "guided",
    "root": ".",
    "seed": 0,
}
_SECTION_DEFAULTS: dict[str, _Json] = {
    "model": {"argv": [], "args": {}, "task": "auto", "generation": {}}
    | {"allow_unused": False, "full_calls": False},
    "dataset": {"args": {}},
    "baseline": {},
    "limits": {"min_batch_size": 1, "max_batch_size": 65536, "multiple_of": 1, "headroom": 0.1},
}
_INPUT_DEFAULTS = {"dtype": "float32", "batch_axis": 0}

_JOBS = sa.table("jobs", sa.column("id"), *(sa.column(n, sa.JSON) for n in ("spec", "report")))
_ANSWERS = sa.table(
    "recommendations",
    *map(sa.column, ("position", "job_id", "question_key", "other_question_key", "fingerprint")),
    *(sa.column(name, sa.JSON) for name in ("sources", "record")),
)


def upgrade() -> None:
    op.add_column("recommendations", sa.Column("other_question_key", sa.String(64), nullable=True))
    op.create_index(
        "ix_recommendations_other_question_key", "recommendations", ["other_question_key"]
    )
    connection = op.get_bind()
    for job_id, spec in connection.execute(sa.select(_JOBS.c.id, _JOBS.c.spec)).all():
        if spec["baseline"]["batch_size"] == 32:
            _recompute_keys(connection, job_id, spec, spec)


def _recompute_keys(connection: sa.Connection, job_id: str, before: _Json, after: _Json) -> None:
    """The stored keys were made of the descriptor `before`; the new ones are of `after`."""
    job = _JOBS.c.id == job_id
    if not (report := connection.scalar(sa.select(_JOBS.c.report).where(job))):
        return
    devices = (report.get("environment") or {}).get("devices", [])
    columns = (_ANSWERS.c[name] for name in ("position", "question_key", "sources", "record"))
    answers = connection.execute(sa.select(*columns).where(_ANSWERS.c.job_id == job_id)).all()
    for position, old_key, sources, record in answers:
        place = (record["device"], record["device_name"])
        device = next(device for device in devices if (device["id"], device["name"]) == place)
        # Whether `root` counts can depend on a plugin. The old key shows whether it did.
        has_root = old_key == _key(_without_32(before), device, has_root=True)
        key = _key(after, device, has_root)
        changes: _Json = {}
        if record.get("verdict") is None and after["baseline"]["batch_size"] == 32:
            # Before there were verdicts, 32 was also stored for a baseline that was not stated.
            changes["other_question_key"], key = key, _key(_without_32(after), device, has_root)
        fingerprint = _digest(key, sources.get("files", {}), sources.get("revision"))
        if report["fingerprint"] == record["fingerprint"]:
            report["fingerprint"] = fingerprint
        changes |= {"question_key": key, "fingerprint": fingerprint}
        changes["record"] = record | {"fingerprint": fingerprint}
        connection.execute(_ANSWERS.update().where(_ANSWERS.c.position == position).values(changes))
    connection.execute(_JOBS.update().where(job).values(report=report))


def _without_32(spec: _Json) -> _Json:
    size = spec["baseline"]["batch_size"]
    return spec | {"baseline": spec["baseline"] | {"batch_size": None if size == 32 else size}}


def _key(spec: _Json, device: _Json, has_root: bool) -> str:
    question = _stated(spec)
    question["limits"].pop("time", None)
    for name in ("name", "price_per_hour", "device", *([] if has_root else ["root"])):
        question.pop(name, None)
    framework = () if spec["interpreter"] else (device["framework"], device["framework_version"])
    return _digest(_filled(question), device["kind"], device["name"], *framework)


def _stated(spec: _Json) -> _Json:
    """A copy of the descriptor without its defaults."""

    def without(keys: _Json, defaults: _Json) -> _Json:
        return {name: value for name, value in keys.items() if value != defaults.get(name)}

    stated = without(spec, _DEFAULTS)
    stated |= {name: without(spec[name], own) for name, own in _SECTION_DEFAULTS.items()}
    if inputs := spec["dataset"]["inputs"]:
        stated["dataset"]["inputs"] = [without(one, _INPUT_DEFAULTS) for one in inputs]
    return stated


def _filled(keys: _Json) -> _Json:
    return {name: value for name, value in keys.items() if value != {}}


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
