"""A stated baseline of 32 becomes part of a question's key, and a script's secrets are masked

Keys are computed here as they were at this revision. What counts as a secret, and how it is
encrypted, comes from the package, since the service has to agree with it.
"""

import hashlib
import json
from typing import Any

import sqlalchemy as sa
from alembic import op

from batchfit._secrets.arguments import mask_arguments
from batchfit._secrets.output import Redactor
from batchfit._secrets.sealing import seal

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
_WORK = ("model", "dataset", "mode", "loss", "optimizer", "world_size")
_WORK_LIMITS = ("effective_batch_size", "latency_ms", "first_token_ms", "per_token_ms")


def _table(name: str, plain: str, json_columns: str) -> sa.TableClause:
    typed = (sa.column(column, sa.JSON) for column in json_columns.split())
    return sa.table(name, *map(sa.column, plain.split()), *typed)


_JOBS = _table("jobs", "id idempotency_key shared_key sealed_argv", "spec report outcome")
_RUNS = _table("runs", "id job_id log", "report")
_TRIALS = _table("trials", "number job_id", "record")
_ANSWERS = _table(
    "recommendations",
    "position job_id question_key other_question_key fingerprint workload_id",
    "sources record",
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("sealed_argv", sa.Text(), nullable=True))
    op.add_column("recommendations", sa.Column("other_question_key", sa.String(64), nullable=True))
    op.create_index(
        "ix_recommendations_other_question_key", "recommendations", ["other_question_key"]
    )
    connection = op.get_bind()
    for job_id, spec in connection.execute(sa.select(_JOBS.c.id, _JOBS.c.spec)).all():
        masked = _masked(spec)
        if masked != spec:
            _mask_job(connection, job_id, spec)
            # A published report's secrets were never given to this service to run with.
            if not _is_published(connection, job_id):
                _update(connection, _JOBS, {"id": job_id}, sealed_argv=seal(spec["model"]["argv"]))
        if masked != spec or spec["baseline"]["batch_size"] == 32:
            _recompute_keys(connection, job_id, spec, masked)


def clean_backup(connection: sa.Connection) -> None:
    """Masks the secrets in a copy that keeps the earlier schema."""
    for job_id, spec in connection.execute(sa.select(_JOBS.c.id, _JOBS.c.spec)).all():
        if (masked := _masked(spec)) != spec:
            _mask_job(connection, job_id, spec)
            _recompute_keys(connection, job_id, spec, masked)


def _rows(connection: sa.Connection, table: sa.TableClause, job_id: str, columns: str) -> Any:
    query = sa.select(*(table.c[name] for name in columns.split()))
    return connection.execute(query.where(table.c.get("job_id", table.c.get("id")) == job_id)).all()


def _update(connection: sa.Connection, table: sa.TableClause, row: _Json, **values: Any) -> None:
    conditions = (table.c[name] == value for name, value in row.items())
    connection.execute(table.update().where(*conditions).values(values))


def _is_published(connection: sa.Connection, job_id: str) -> bool:
    return not _rows(connection, _RUNS, job_id, "id")


def _masked(spec: _Json) -> _Json:
    if not (argv := spec["model"].get("argv")):
        return spec
    return spec | {"model": spec["model"] | {"argv": mask_arguments(argv)}}


def _mask_job(connection: sa.Connection, job_id: str, spec: _Json) -> None:
    redactor, masked = Redactor(spec["model"]["argv"]), _masked(spec)

    def masked_report(report: _Json | None) -> _Json | None:
        if report and report["fingerprint"] and report["environment"]:
            key = _key(masked, report["environment"]["devices"][0], has_root=True)
            report["fingerprint"] = _fingerprint(key, report["workload"] or {})
        return report and redactor.record(report) | {"spec": _masked(report["spec"])}

    ((report, outcome),) = _rows(connection, _JOBS, job_id, "report outcome")
    changes = {"spec": masked, "report": masked_report(report), "outcome": redactor.record(outcome)}
    # These two keys are digests of the descriptor and of the report.
    changes["shared_key"] = None
    if _is_published(connection, job_id):
        changes["idempotency_key"] = None
    _update(connection, _JOBS, {"id": job_id}, **changes)
    for run_id, part, log in _rows(connection, _RUNS, job_id, "id report log"):
        changes = {"report": masked_report(part), "log": redactor.text(log)}
        _update(connection, _RUNS, {"id": run_id}, **changes)
    for table, key in ((_TRIALS, "number"), (_ANSWERS, "position")):
        for place, record in _rows(connection, table, job_id, f"{key} record"):
            row = {"job_id": job_id, key: place}
            _update(connection, table, row, record=redactor.record(record))


def _recompute_keys(connection: sa.Connection, job_id: str, before: _Json, after: _Json) -> None:
    """The stored keys were made of the descriptor `before`; the new ones are of `after`."""
    ((report,),) = _rows(connection, _JOBS, job_id, "report")
    answers = _rows(connection, _ANSWERS, job_id, "position question_key sources record")
    for position, old_key, sources, record in answers:
        place, devices = (record["device"], record["device_name"]), report["environment"]["devices"]
        device = next(device for device in devices if (device["id"], device["name"]) == place)
        # Whether `root` counts can depend on a plugin. The old key shows whether it did.
        has_root = old_key == _key(_without_32(before), device, has_root=True)
        key = _key(after, device, has_root)
        changes: _Json = {}
        if before == after and not record.get("verdict"):
            # Before there were verdicts, 32 was also stored for a baseline that was not stated.
            changes["other_question_key"], key = key, _key(_without_32(after), device, has_root)
        shown = {"fingerprint": _fingerprint(key, sources)}
        if before != after:
            shown["workload_id"] = _workload_id(after, sources.get("files", {}))
        if report["fingerprint"] == record["fingerprint"]:
            report["fingerprint"] = shown["fingerprint"]
            _update(connection, _JOBS, {"id": job_id}, report=report)
        changes |= {"question_key": key, "record": record | shown, **shown}
        _update(connection, _ANSWERS, {"position": position}, **changes)


def _fingerprint(key: str, sources: _Json) -> str:
    return _digest(key, sources.get("files", {}), sources.get("revision"))


def _workload_id(spec: _Json, files: dict[str, str]) -> str:
    stated = _stated(spec)
    work = {name: value for name, value in stated.items() if name in _WORK}
    work["limits"] = {name: v for name, v in stated["limits"].items() if name in _WORK_LIMITS}
    own = {name: digest for name, digest in files.items() if not name.endswith("METADATA")}
    return _digest(_filled(work), own)[:16]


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
