"""The REST API under /api/v1."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse

from batchfit import Spec, Trial
from batchfit._devices import matching
from batchfit._documents import MAX_BYTES, parse_document
from batchfit._report import Device
from batchfit._resources import Job, JobStatus, Page, StoredRecommendation
from batchfit_service._guard import TOO_LARGE
from batchfit_service._inventory import Inventory
from batchfit_service._lookup import look_up
from batchfit_service._problems import ApiError
from batchfit_service._scheduler import Scheduler
from batchfit_service._store import Store
from batchfit_service._trust import admit


@dataclass(frozen=True)
class Service:
    store: Store
    scheduler: Scheduler
    inventory: Inventory
    allowed: Sequence[Path]


def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


_Service = Annotated[Service, Depends(_service)]


async def _descriptor(request: Request, service: _Service) -> Spec:
    """Read like a descriptor file, so that both have the same bounds and the same errors."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BYTES:
            raise ApiError(413, "too_large", TOO_LARGE)
    return await run_in_threadpool(
        lambda: admit(Spec.load(parse_document(body, ".json")), service.allowed)
    )


def _existing_job(job_id: str, service: _Service) -> Job:
    if (job := service.store.job(job_id)) is None:
        raise ApiError(404, "not_found", f"there is no job {job_id[:64]!r}")
    return job


_Descriptor = Annotated[Spec, Depends(_descriptor)]
_Job = Annotated[Job, Depends(_existing_job)]
_Cursor = Annotated[int | None, Query(ge=0, lt=2**31, description="A page's `next_cursor`.")]
_Limit = Annotated[int, Query(ge=1, le=200)]
_TAKES_DESCRIPTOR = {
    "requestBody": {
        "required": True,
        "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Spec"}}},
    }
}

router = APIRouter(prefix="/api/v1")


@router.post("/jobs", status_code=202, openapi_extra=_TAKES_DESCRIPTOR)
def submit_job(
    spec: _Descriptor,
    service: _Service,
    response: Response,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Job:
    """Queue a job. A repeated `Idempotency-Key` returns the job that it first made."""
    load = service.store.open_jobs_by_device()
    devices = matching(spec.device, service.inventory.for_job(spec))
    device = min(devices, key=lambda device: load.get(device.id, 0))
    job = service.store.add_job(spec, device.id, idempotency_key)
    if job.spec != spec:
        detail = "this Idempotency-Key was used for another descriptor; use a new key"
        raise ApiError(422, "idempotency_key_reused", detail)
    service.scheduler.wake(job.device)
    response.headers["Location"] = f"{router.prefix}/jobs/{job.id}"
    return job


@router.get("/jobs")
def list_jobs(
    service: _Service, status: JobStatus | None = None, cursor: _Cursor = None, limit: _Limit = 50
) -> Page[Job]:
    """Newest first."""
    return service.store.jobs(status, cursor, limit)


@router.get("/jobs/{job_id}")
def get_job(job: _Job) -> Job:
    return job


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(job: _Job, service: _Service) -> None:
    """Delete an ended job with its trials and its recommendation."""
    if not service.store.delete_job(job.id):
        raise ApiError(409, "job_open", f"the job is {job.status}; cancel it first")


@router.post("/jobs/{job_id}/cancel")
def cancel_job(job: _Job, service: _Service) -> Job:
    """A running job stops within moments and keeps its trials. An ended job is left as it is."""
    service.scheduler.cancel(job)
    return _existing_job(job.id, service)


@router.get("/jobs/{job_id}/trials")
def list_trials(job: _Job, service: _Service) -> Page[Trial]:
    """The trials so far, on one page."""
    return Page(items=service.store.trials(job.id))


@router.get("/jobs/{job_id}/logs", response_class=PlainTextResponse)
def get_logs(job: _Job, service: _Service) -> Response:
    """The end of what the job's probes printed."""
    headers = {"X-Content-Type-Options": "nosniff"}
    return PlainTextResponse(service.store.log(job.id), headers=headers)


@router.get("/recommendations")
def list_recommendations(
    service: _Service,
    model: str | None = None,
    device: Annotated[str | None, Query(description="An id, a kind or part of a name.")] = None,
    mode: Literal["train", "infer"] | None = None,
    cursor: _Cursor = None,
    limit: _Limit = 50,
) -> Page[StoredRecommendation]:
    """Newest first."""
    return service.store.recommendations(model, device, mode, cursor, limit)


@router.post("/recommendations/lookup", openapi_extra=_TAKES_DESCRIPTOR)
def look_up_recommendation(spec: _Descriptor, service: _Service) -> StoredRecommendation:
    """The confirmed answer to the same question, if it fits the budget."""
    devices = matching(spec.device, service.inventory.for_lookup(spec))
    if (answer := look_up(service.store, spec, devices)) is None:
        raise ApiError(404, "not_found", "no stored recommendation matches; submit a job")
    return answer


@router.get("/devices")
def list_devices(service: _Service) -> Page[Device]:
    """The preferred device comes first."""
    return Page(items=service.inventory.all())
