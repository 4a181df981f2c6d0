"""Stored recommendations."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from sqlalchemy import Engine, func, or_, select
from sqlalchemy.orm import sessionmaker, undefer

from batchfit import Report
from batchfit._records.fingerprint import question_key
from batchfit._reports.resources import Page, StoredRecommendation
from batchfit_service._storage.paging import Listing, page
from batchfit_service._storage.tables import RecommendationRow as Row
from batchfit_service._storage.tables import as_text

_LOOKUP_DEPTH, _COMPARISON_DEPTH, _MODEL_KEY = 50, 500, 200


class Results:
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
            return page(session, Row, query, listing, _stored)

    def answers(self, key: str) -> Iterator[tuple[StoredRecommendation, dict[str, Any]]]:
        """The latest recommendations for a question, each with the sources that it rests on."""
        query = select(Row).filter_by(question_key=key).options(undefer(Row.sources))
        with self._transaction() as session:
            rows = session.scalars(query.order_by(Row.position.desc()).limit(_LOOKUP_DEPTH)).all()
        return ((_stored(row), row.sources) for row in rows)

    def by_workload(
        self, before: int | None, limit: int, **filters: str | None
    ) -> Iterator[tuple[int, tuple[StoredRecommendation, ...]]]:
        """Each workload that matches, with all its results. The latest tuned comes first."""
        latest = func.max(Row.position)
        query = (
            select(Row.workload_id, latest).where(*_conditions(filters)).group_by(Row.workload_id)
        )
        query = query if before is None else query.having(latest < before)
        with self._transaction() as session:
            for workload, position in session.execute(
                query.order_by(latest.desc()).limit(limit)
            ).all():
                rows = select(Row).filter_by(workload_id=workload).order_by(Row.position.desc())
                yield position, tuple(map(_stored, session.scalars(rows.limit(_COMPARISON_DEPTH))))


def _conditions(filters: dict[str, str | None]) -> list[Any]:
    if model := filters.get("model"):
        filters = {**filters, "model_key": model[:_MODEL_KEY]}
    return [getattr(Row, name) == value for name, value in filters.items() if value]


def _stored(row: Row) -> StoredRecommendation:
    return StoredRecommendation.model_validate(row.record)


def recommendation_rows(job_id: str, report: Report, moment: datetime) -> Iterator[Row]:
    sources = {"files", "repository", "revision"}
    for stored, device in StoredRecommendation._all_in(report, job_id, moment):
        yield Row(
            job_id=job_id,
            question_key=question_key(report.spec, device),
            fingerprint=stored.fingerprint,
            workload_id=stored.workload_id,
            model_key=stored.model[:_MODEL_KEY],
            name=as_text(stored.name),
            model=stored.model,
            mode=stored.mode,
            device=as_text(stored.device),
            device_name=as_text(stored.device_name),
            samples_per_second=stored.samples_per_second,
            sources=report.workload.model_dump(include=sources) if report.workload else {},
            record=stored.model_dump(mode="json"),
        )
