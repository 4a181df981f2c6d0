"""The routes that read, follow, cancel and delete jobs."""

import asyncio
from collections.abc import AsyncIterable
from typing import Annotated, Literal

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy.exc import SQLAlchemyError

from batchfit import Trial
from batchfit._render.snippets import Snippet, all_snippets
from batchfit._render.tables import trials_csv
from batchfit._reports.resources import OPEN_STATUSES, Job, JobStatus, Page, Serving
from batchfit_service._api.context import ExistingJob, Mode, Paging, Service, existing_job
from batchfit_service._api.problems import ApiError
from batchfit_service._api.replies import reply
from batchfit_service._api.serving import why_not_served

router = APIRouter(prefix="/api/v1/jobs", tags=["jobs"])
_POLL_SECONDS = 0.4


@router.get("", response_model=Page[Job])
def list_jobs(
    service: Service,
    listing: Paging,
    status: JobStatus | None = None,
    mode: Mode | None = None,
    brief: Annotated[bool, Query(description="Leave out each job's report.")] = False,
) -> Response:
    """Newest first, unless sorted otherwise."""
    return reply(service.jobs.list(listing, brief, status=status, mode=mode))


@router.get("/{job_id}", response_model=Job)
def get_job(job: ExistingJob) -> Response:
    """The job, with its report once it has ended."""
    return reply(job)


@router.get("/{job_id}/serving")
def get_serving(job: ExistingJob, service: Service) -> Serving:
    """Whether a lookup of the job's descriptor gives this job's answer now, and if not, why."""
    reasons = why_not_served(job, service)
    return Serving(served=not reasons, reasons=reasons)


@router.delete("/{job_id}", status_code=204)
def delete_job(job: ExistingJob, service: Service) -> None:
    """Delete an ended job with its trials and its recommendations."""
    if not service.jobs.delete(job.id):
        raise ApiError(409, "job_open", f"the job is {job.status}; cancel it first")


@router.post("/{job_id}/cancel", response_model=Job)
def cancel_job(job: ExistingJob, service: Service) -> Response:
    """A running job stops within two seconds and keeps its trials. An ended one is left alone."""
    service.scheduler.cancel(job.id)
    return reply(existing_job(job.id, service))


@router.get(
    "/{job_id}/trials", response_model=Page[Trial], responses={200: {"content": {"text/csv": {}}}}
)
def list_trials(
    job: ExistingJob,
    service: Service,
    request: Request,
    format: Literal["json", "csv"] | None = None,
) -> Response:
    """The trials so far, on one page. `format=csv` or `Accept: text/csv` gives CSV."""
    trials = list(service.jobs.progress(job.id, -1)[1])
    if format == "csv" or (format is None and "text/csv" in request.headers.get("accept", "")):
        headers = {"Content-Disposition": f'attachment; filename="batchfit-{job.id[:8]}.csv"'}
        return Response(
            trials_csv(job.spec, trials, job.report), headers=headers, media_type="text/csv"
        )
    return reply(Page(items=trials))


@router.get("/{job_id}/events", response_class=EventSourceResponse)
async def stream_events(
    job: ExistingJob,
    service: Service,
    last_event_id: Annotated[int, Header(ge=-1, lt=2**31)] = -1,
) -> AsyncIterable[ServerSentEvent]:
    """Server-sent events: `status` when it changes, each `trial` with its number as the id,
    `progress` with the phase and the time left, and `end` with the whole job. `Last-Event-ID`
    resumes after that trial."""
    told = told_progress = None
    while not service.scheduler.stopping.is_set():
        try:
            status, trials, progress = await run_in_threadpool(
                service.jobs.progress, job.id, last_event_id
            )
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
            last_event_id = trial.number
            data = trial.model_dump_json()
            yield ServerSentEvent(event="trial", raw_data=data, id=str(trial.number))
        if progress and progress != told_progress:
            yield ServerSentEvent(event="progress", data={"progress": (told_progress := progress)})
        if ended:
            yield ServerSentEvent(event="end", raw_data=ended.model_dump_json())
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
