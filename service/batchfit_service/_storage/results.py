"""Stored recommendations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Engine, func, or_, select
from sqlalchemy.orm import Session, sessionmaker, undefer

from batchfit import Device, Report, Spec
from batchfit._records.fingerprint import question_key
from batchfit._reports.comparison import best_of_each_device
from batchfit._reports.lenient import read
from batchfit._reports.questions import descriptors_of
from batchfit._reports.resources import Page, StoredRecommendation
from batchfit_service._storage.paging import Listing, page
from batchfit_service._storage.tables import JobRow, as_text, folded, sort_key
from batchfit_service._storage.tables import RecommendationRow as Row

_ROWS_AT_A_TIME, _MODEL_KEY = 50, 200


@dataclass(frozen=True)
class StoredAnswer:
    """A stored answer, with what it rests on. Its job's report is read only when needed."""

    answer: StoredRecommendation
    # What must be unchanged for it to hold; `recommendation_rows` lists the keys.
    sources: dict[str, Any]
    read_report: Callable[[], dict[str, Any]]

    @functools.cached_property
    def _report(self) -> dict[str, Any]:
        return self.read_report()

    @property
    def spec(self) -> Spec:
        return read(Spec, self._report.get("spec") or {"model": self.answer.model})

    @functools.cached_property
    def device(self) -> Device | None:
        devices = (self._report.get("environment") or {}).get("devices", [])
        place = (self.answer.device, self.answer.device_name)
        return next((read(Device, d) for d in devices if (d["id"], d["name"]) == place), None)


class Results:
    """Lists and finds stored recommendations."""

    def __init__(self, engine: Engine) -> None:
        self._transaction = sessionmaker(engine, expire_on_commit=False).begin

    def list(
        self, listing: Listing, device: str | None = None, **filters: str | None
    ) -> Page[StoredRecommendation]:
        query = select(Row).where(*_conditions(filters))
        if device:
            of_kind = Row.device.startswith(f"{device}:", autoescape=True)
            named = Row.device_name.icontains(device, autoescape=True)
            query = query.where(or_(Row.device == device, of_kind, named))
        with self._transaction() as session:
            return page(session, Row, query, listing, _answer)

    def candidates(self, **filters: str | None) -> Iterator[StoredAnswer]:
        """All that match, the newest first; they are read as they are asked for."""
        query = select(Row).where(*_conditions(filters)).options(undefer(Row.sources))
        rest = query = query.order_by(Row.position.desc()).limit(_ROWS_AT_A_TIME)
        while True:
            with self._transaction() as session:
                rows = session.scalars(rest).all()
            for row in rows:
                read_report = functools.partial(self._report, row.job_id)
                yield StoredAnswer(_answer(row), row.sources, read_report)
            if len(rows) < _ROWS_AT_A_TIME:
                return
            rest = query.where(Row.position < rows[-1].position)

    def by_workload(
        self, before: int | None, limit: int, **filters: str | None
    ) -> Iterator[tuple[int, tuple[StoredRecommendation, ...]]]:
        """Each workload that matches, with each device's best result; the latest tuned first."""
        latest = func.max(Row.position)
        query = (
            select(Row.workload_id, latest).where(*_conditions(filters)).group_by(Row.workload_id)
        )
        query = query if before is None else query.having(latest < before)
        with self._transaction() as session:
            workloads = session.execute(query.order_by(latest.desc())).all()
            found = ((position, _of_workload(session, w)) for w, position in workloads)
            yield from itertools.islice((pair for pair in found if pair[1]), limit)

    def _report(self, job_id: str) -> dict[str, Any]:
        with self._transaction() as session:
            return session.scalar(select(JobRow.report).filter_by(id=job_id)) or {}


def _of_workload(session: Session, workload: str) -> tuple[StoredRecommendation, ...]:
    query = select(Row.record).filter_by(workload_id=workload).order_by(Row.position.desc())
    records = session.scalars(query.execution_options(yield_per=_ROWS_AT_A_TIME))
    answers = (read(StoredRecommendation, record) for record in records)
    # An estimated answer has no rate to rank it by.
    return tuple(best_of_each_device(a for a in answers if a.samples_per_second))


def _conditions(filters: dict[str, str | None]) -> list[Any]:
    if model := filters.get("model"):
        filters = {**filters, "model_key": model[:_MODEL_KEY]}
    return [_condition(name, value) for name, value in filters.items() if value]


def _condition(name: str, value: str) -> Any:
    if name == "question_key":
        return or_(Row.question_key == value, Row.other_question_key == value)
    return getattr(Row, name) == value


def _answer(row: Row) -> StoredRecommendation:
    return read(StoredRecommendation, row.record)


def recommendation_rows(job_id: str, report: Report, moment: datetime) -> Iterator[Row]:
    sources = {"files", "repository", "revision", "packages", "package_folders"}
    for stored, device in StoredRecommendation._all_in(report, job_id, moment):
        key, *others = (question_key(spec, device) for spec in descriptors_of(report))
        yield Row(
            job_id=job_id,
            question_key=key,
            other_question_key=next(iter(others), None),
            fingerprint=stored.fingerprint,
            workload_id=stored.workload_id,
            model_key=stored.model[:_MODEL_KEY],
            name=as_text(stored.name),
            model=stored.model,
            mode=stored.mode,
            title_key=sort_key(stored.name or stored.model),
            model_sort_key=sort_key(stored.model),
            search_key=folded(stored.name, stored.model, stored.device, stored.device_name),
            device=as_text(stored.device),
            device_name=as_text(stored.device_name),
            samples_per_second=stored._rate,
            sources=report.workload.model_dump(include=sources) if report.workload else {},
            record=stored.model_dump(mode="json"),
        )
