"""The REST API's resources, shared by the service and the client."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message, Record
from batchfit._records.environment import Device
from batchfit._records.fingerprint import fingerprint, question_key, workload_id
from batchfit._records.recommendation import Recommendation
from batchfit._reports.report import Report

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
OPEN_STATUSES = ("queued", "running")

_Item = TypeVar("_Item")

# The header in which a client names its folder, percent-encoded.
WORKING_DIRECTORY = "Batchfit-Working-Directory"


class Resource(BaseModel):
    """The text under each field is its description in OpenAPI."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class Page(Resource, Generic[_Item]):
    """One page of a list."""

    items: list[_Item]
    """What is on this page."""
    next_cursor: str | None = None
    """Pass it as `cursor` for the next page; null on the last."""
    # Of all pages, where the service has counted them.
    _total: int | None = None


class Job(Resource):
    """A descriptor that the service was given, and what came of it."""

    id: str
    """32 hexadecimal digits."""
    status: JobStatus
    """`queued`, `running`, and then the report's."""
    spec: Spec
    """The descriptor, with its defaults."""
    device: str
    """The devices that it runs on, in words."""
    detail: str | None = None
    """Why an open job is not running, if no node can take it."""
    progress: str | None = None
    """What a running job is doing, and about how long it has left."""
    recommendation: Recommendation | None = None
    """The report's, also where a list leaves the report out."""
    error: Message | None = None
    """The report's, also where a list leaves the report out."""
    report: Report | None = None
    """Null until the job has ended."""
    created_at: datetime
    """When it was submitted."""
    started_at: datetime | None = None
    """When it first got a device."""
    finished_at: datetime | None = None
    """When it ended."""
    resumed_from: str | None = None
    """The job whose trials it goes on from."""
    submitted_by: str | None = None
    """The `User-Agent` that sent it; null if that is not known."""


class Reason(Record):
    """Why a stored result does not hold for a descriptor here and now."""

    code: str
    """For programs; docs/team.md lists them."""
    key: str | None = None
    """The descriptor key that it is about."""
    message: str
    """For people: what differs or failed, and what to do."""
    job_id: str | None = None
    """The job whose result it is about."""

    def __str__(self) -> str:
        return f"job {self.job_id[:8]}: {self.message}" if self.job_id else self.message


class Serving(Resource):
    """Whether a lookup of a job's own descriptor gives that job's answer."""

    served: bool
    """As things are now: a changed file or less free memory can end it."""
    reasons: list[Reason] = []
    """Why not; empty if it is served."""


class StoredRecommendation(Recommendation):
    """One device's answer, as the service keeps it."""

    job_id: str
    """The job that measured it."""
    model: str
    """The descriptor's `model.source`."""
    mode: str
    """The descriptor's `mode`."""
    name: str | None = None
    """The descriptor's `name`."""
    device_name: str
    """The device's product name."""
    host: str | None = None
    """The name of the machine that measured it."""
    fingerprint: str
    """The same for the same question on the same hardware, framework and files."""
    workload_id: str
    """The same for one workload on any device."""
    origin: str
    """`service` if it was measured here, `published` if elsewhere."""
    git_commit: str | None = None
    """The project's commit, if it has one."""
    git_dirty: bool | None = None
    """Whether tracked files differed from that commit."""
    memory_budget_bytes: int
    """The budget that it was found within."""
    created_at: datetime
    """When it was stored."""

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
                host=report.environment and report.environment.host,
                fingerprint=fingerprint(question_key(report._question(), device), report.workload),
                workload_id=workload_id(spec, report.workload),
                origin=report.origin,
                git_commit=report.git_commit,
                git_dirty=report.git_dirty,
                memory_budget_bytes=budget or spec.limits.memory or device.free_memory_bytes or 0,
                created_at=moment,
            )
            yield stored, device


class DeviceState(Device):
    """A device of the service, with its work."""

    running_job: str | None = None
    """The id of the job that has it now."""
    is_held_elsewhere: bool = False
    """Whether a job outside the service, such as a local `batchfit tune`, is measuring on it. A
    `running_job` then only waits."""
    queued_jobs: tuple[str, ...] = ()
    """The ids of the jobs that wait for it, the oldest first."""


class Ranked(Resource):
    """One device's place in a comparison."""

    result: StoredRecommendation
    """Its fastest sound answer."""
    can_win: bool = True
    """False for a race, and for an answer that is unconfirmed, inconclusive or from a busy device.
    Those rank after all others."""
    samples_per_second: float
    """End to end where that was measured."""
    price_per_hour: float | None
    """From the request, else from the descriptor."""
    cost_per_million_samples: float | None
    """In the price's currency."""
    rank_by_throughput: int
    """1 for the fastest; equal figures share a rank."""
    rank_by_cost: int | None
    """1 for the cheapest; null without a price."""


class Comparison(Resource):
    """One workload on each device that it was tuned on, the fastest first."""

    workload_id: str
    """The same for one workload on any device."""
    model: str
    """The descriptor's `model.source`."""
    mode: str
    """The descriptor's `mode`."""
    rows: list[Ranked]
    """One for each machine, device and runtime."""
