"""The routes of jobs."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterable
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.exc import SQLAlchemyError

from batchfit import Spec, Trial
from batchfit._descriptor.frameworks import framework_for
from batchfit._process.devices import requested_devices
from batchfit._render.snippets import Snippet, all_snippets
from batchfit._render.tables import trials_csv
from batchfit._reports.resources import OPEN_STATUSES, Job, JobStatus, Page
from batchfit_service._api.context import (
    Descriptor,
    ExistingJob,
    Mode,
    Paging,
    Parts,
    Service,
    existing_job,
    takes,
)
from batchfit_service._api.lookup import look_up
from batchfit_service._api.problems import ApiError
from batchfit_service._storage.needs import Need

router = APIRouter(prefix="/api/v1/jobs", tags=["jobs"])
_POLL_SECONDS = 0.4


@router.post("", status_code=202, openapi_extra=takes("Spec", "application/yaml"))
def submit_job(
    spec: Descriptor,
    service: Service,
    response: Response,
    reuse: Annotated[
        bool, Query(description="Return a job that answers the same question.")
    ] = False,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Job:
    """Queue a job. A repeated `Idempotency-Key` returns the job that it first made."""
    shared_key = _shared_key(spec) if reuse else None
    job = service.jobs.with_key(idempotency_key, shared_key)
    if job is None:
        needs = _needs(spec, service)
        job = _answered(spec, service) if reuse else None
    if job is None:
        job = service.jobs.add(spec, needs, idempotency_key, shared_key, service.settings.max_queue)
        service.scheduler.wake()
    if job.spec != spec and not reuse:
        detail = "this Idempotency-Key was used for another descriptor; use a new key"
        raise ApiError(422, "idempotency_key_reused", detail)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


def _answered(spec: Spec, service: Parts) -> Job | None:
    """Not a job on several devices that recommends another of them."""
    if (answer := look_up(service, spec)) is None:
        return None
    best = job.recommendation if (job := service.jobs.get(answer.job_id)) else None
    is_same = best and (best.device, best.device_name) == (answer.device, answer.device_name)
    return job if is_same else None


def _shared_key(spec: Spec) -> str:
    question = spec.model_dump(mode="json", exclude={"name"})
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


def _needs(spec: Spec, service: Parts) -> list[Need]:
    executor = service.executor
    chosen = requested_devices(spec, executor.devices(framework_for(spec), spec.interpreter))
    needs = (
        Need.of(d, spec.interpreter, ":" in asked and executor.numbers_cards) for asked, d in chosen
    )
    return list(dict.fromkeys(needs))


@router.get("")
def list_jobs(
    service: Service,
    listing: Paging,
    status: JobStatus | None = None,
    mode: Mode | None = None,
    brief: Annotated[bool, Query(description="Leave out each job's report.")] = False,
) -> Page[Job]:
    """Newest first, unless sorted otherwise."""
    return service.jobs.list(listing, brief, status=status, mode=mode)


@router.get("/{job_id}")
def get_job(job: ExistingJob) -> Job:
    """The job, with its report once it has ended."""
    return job


@router.delete("/{job_id}", status_code=204)
def delete_job(job: ExistingJob, service: Service) -> None:
    """Delete an ended job with its trials and its recommendations."""
    if not service.jobs.delete(job.id):
        raise ApiError(409, "job_open", f"the job is {job.status}; cancel it first")


@router.post("/{job_id}/cancel")
def cancel_job(job: ExistingJob, service: Service) -> Job:
    """A running job stops within two seconds and keeps its trials. An ended one is left alone."""
    service.scheduler.cancel(job.id)
    return existing_job(job.id, service)


@router.get(
    "/{job_id}/trials", response_model=Page[Trial], responses={200: {"content": {"text/csv": {}}}}
)
def list_trials(
    job: ExistingJob,
    service: Service,
    request: Request,
    format: Literal["json", "csv"] | None = None,
) -> Page[Trial] | Response:
    """The trials so far, on one page. `format=csv` or `Accept: text/csv` gives CSV."""
    trials = list(service.jobs.progress(job.id, -1)[1])
    if format == "csv" or (format is None and "text/csv" in request.headers.get("accept", "")):
        headers = {"Content-Disposition": f'attachment; filename="batchfit-{job.id[:8]}.csv"'}
        return Response(trials_csv(job.spec, trials), headers=headers, media_type="text/csv")
    return Page(items=trials)


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def stream_events(
    job: ExistingJob,
    service: Service,
    last_event_id: Annotated[int, Header(ge=-1, lt=2**31)] = -1,
) -> AsyncIterable[ServerSentEvent]:
    """Server-sent events: `status` when it changes, each `trial` with its number as the id, and
    `end` with the whole job. `Last-Event-ID` resumes after that trial."""
    told = None
    while not service.scheduler.stopping.is_set():
        try:
            status, trials = await run_in_threadpool(service.jobs.progress, job.id, last_event_id)
            ended = (
                None
                if status in OPEN_STATUSES
                else await run_in_threadpool(service.jobs.get, job.id)
            )
        except SQLAlchemyError:
            return  # the client reconnects
        if status != told and status is not None:
            yield ServerSentEvent(event="status", data={"status": (told := status)}, retry=1000)
        for trial in trials:
            yield ServerSentEvent(event="trial", data=trial, id=str(last_event_id := trial.number))
        if ended:
            yield ServerSentEvent(event="end", data=ended)
        if status not in OPEN_STATUSES:
            return
        await asyncio.sleep(_POLL_SECONDS)


@router.get("/{job_id}/logs", response_class=PlainTextResponse)
def get_logs(job: ExistingJob, service: Service) -> str:
    """The end of what the job's probes printed."""
    return service.jobs.log(job.id)


@router.get("/{job_id}/snippets")
def list_snippets(job: ExistingJob) -> Page[Snippet]:
    """The recommendation as code, for each tool that suits the model."""
    return Page(items=all_snippets(job.report) if job.report else [])
