"""The REST API's resources, shared by the service and the client."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.environment import Device
from batchfit._records.fingerprint import fingerprint, question_key, workload_id
from batchfit._records.recommendation import Recommendation
from batchfit._reports.report import Report

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN_STATUSES = ("queued", "running")

_Item = TypeVar("_Item")


class Page(BaseModel, Generic[_Item]):
    items: list[_Item]
    next_cursor: str | None = None


class Job(BaseModel):
    id: str
    status: JobStatus
    spec: Spec
    device: str
    # Why an open job is not running, if no node can take it.
    detail: str | None = None
    # From the report, also where a list leaves that out.
    recommendation: Recommendation | None = None
    error: Message | None = None
    report: Report | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class StoredRecommendation(Recommendation):
    job_id: str
    model: str
    mode: str
    name: str | None = None
    device_name: str
    fingerprint: str
    # The same for one workload on any device.
    workload_id: str
    origin: str
    memory_budget_bytes: int
    created_at: datetime

    @classmethod
    def _all_in(
        cls, report: Report, job_id: str, moment: datetime
    ) -> Iterator[tuple[StoredRecommendation, Device]]:
        """One for each device. Its keys come from the report's content, not from its word."""
        spec, known = report.spec, report.environment.devices if report.environment else []
        devices = {(device.id, device.name): device for device in known}
        for best in report.devices or filter(None, [report.recommendation]):
            if best.runtime != spec.runtime:
                continue  # measured only to be set beside the answer
            device = devices[best.device, str(best.device_name)]
            budget = report.memory_budget_bytes if best.device == known[0].id else None
            stored = cls(
                **dict(best),
                job_id=job_id,
                model=spec.model.source,
                mode=spec.mode,
                name=spec.name,
                fingerprint=fingerprint(question_key(spec, device), report.workload),
                workload_id=workload_id(spec, report.workload),
                origin=report.origin,
                memory_budget_bytes=budget or spec.limits.memory or device.free_memory_bytes or 0,
                created_at=moment,
            )
            yield stored, device


class DeviceState(Device):
    running_job: str | None = None
    queued_jobs: tuple[str, ...] = ()


class Ranked(BaseModel):
    result: StoredRecommendation
    # End to end where that was measured.
    samples_per_second: float
    price_per_hour: float | None
    cost_per_million_samples: float | None
    rank_by_throughput: int
    rank_by_cost: int | None


class Comparison(BaseModel):
    """One workload on each device that it was tuned on, the fastest first."""

    workload_id: str
    model: str
    mode: str
    rows: list[Ranked]
