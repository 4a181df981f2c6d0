"""The REST API's resources, shared by the service and the client."""

from __future__ import annotations

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from batchfit._report import Device, Message, Recommendation, Report
from batchfit._spec import Spec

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


class DeviceState(Device):
    running_job: str | None = None
    queued_jobs: tuple[str, ...] = ()


class Snippet(BaseModel):
    target: str
    code: str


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
