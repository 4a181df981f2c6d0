"""What is served outside the API: the dashboard, health and metrics."""

import html
import json
from collections.abc import Sequence
from typing import Annotated

import prometheus_client
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic_core import to_json

from batchfit import Trial
from batchfit._descriptor.documents import as_yaml
from batchfit._descriptor.kinds import declarations
from batchfit._process.device_lock import WAITING
from batchfit._render.html import asset, view_data
from batchfit._render.rows import variant_label
from batchfit._render.views import view_of
from batchfit._reports.history import lines_of
from batchfit._reports.resources import Job
from batchfit._reports.resuming import seconds_to_suggest
from batchfit._units import format_rate, format_time_limit
from batchfit_service._api import sign_in
from batchfit_service._api.context import ExistingJob, Service
from batchfit_service._api.credentials import claim_of
from batchfit_service._api.serving import answer_served_for
from batchfit_service._storage.paging import Listing

router = APIRouter(tags=["service"])
_LONGEST_HISTORY = 200


@router.get("/", include_in_schema=False)
def show_dashboard(request: Request) -> Response:
    page, kinds = asset("index.html", sign_in.DASHBOARD), html.escape(json.dumps(declarations()))
    return HTMLResponse(page.format(role=request.state.role, kinds=kinds))


@router.get("/views/jobs/{job_id}", include_in_schema=False)
def get_job_view(job: ExistingJob, service: Service) -> Response:
    """What the job's page draws. It changes with the dashboard, so it is no part of the API."""
    trials = job.report.trials if job.report else service.jobs.progress(job.id, -1)[1]
    data = view_data(job.spec, trials, job.report)
    if job.report is None:
        now = job.progress and job.progress != WAITING and f" Now {job.progress}."
        data["headline"] = _progress_sentence(job, trials) + (now or "")
    else:
        seconds = seconds_to_suggest(job.report)
        data["time_to_continue"] = seconds and format_time_limit(seconds)
    data["has_earlier_job"] = bool(job.resumed_from and service.jobs.specs([job.resumed_from]))
    data["apply"] = f"batchfit apply {job.id}"
    keys = job.spec.model_dump(mode="json", exclude_defaults=True)
    if job.report and job.report.origin == "published":
        keys.pop("root", None)  # a folder on another machine
    data["descriptor"] = as_yaml(keys)
    return Response(to_json(data), media_type="application/json")


@router.get("/views/jobs/{job_id}/report", include_in_schema=False)
def get_report_file(job: ExistingJob) -> Response:
    """As text, since a browser that parsed it would turn 1.0 into 1."""
    return Response(job.report and job.report.model_dump_json(indent=2), media_type="text/plain")


@router.get("/views/history", include_in_schema=False)
def get_history_view(name: str, service: Service) -> Response:
    found = service.results.list(Listing(limit=_LONGEST_HISTORY, counts=True), name=name)
    specs = service.jobs.specs(result.job_id for result in found.items)
    lines = lines_of([result for result in found.items if result.job_id in specs], specs)
    body = {"lines": lines, "shown": len(found.items), "total": found._total}
    return Response(to_json(body), media_type="application/json")


@router.get("/views/served", include_in_schema=False)
def list_served(
    service: Service, job: Annotated[list[str], Query(default_factory=list, max_length=50)]
) -> list[tuple[str, str, str]]:
    """The job, device and device's name of each answer that a lookup of these jobs gives."""
    specs = {spec.model_dump_json(): spec for spec in service.jobs.specs(job).values()}
    answers = (answer_served_for(spec, service) for spec in specs.values())
    return [(best.job_id, best.device, best.device_name) for best in answers if best]


def _progress_sentence(job: Job, trials: Sequence[Trial]) -> str:
    if job.status == "queued":
        return f"Still {job.detail}." if job.detail else f"Waiting for its turn on {job.device}."
    if job.progress == WAITING:
        return f"Waiting: a job outside this service is measuring on {job.device}."
    if sentence := view_of(job.spec).progress(trials):
        return sentence
    passed = [trial for trial in trials if trial.status in ("ok", "pruned")]
    if not passed:
        return "Loading the model…"
    best = max(passed, key=lambda trial: trial.samples_per_second or 0)
    return (
        f"Measuring. The fastest so far is batch size {best.batch_size} in "
        f"{variant_label(best)}, at {format_rate(best.samples_per_second or 0)} samples/s."
    )


@router.get("/docs", include_in_schema=False)
def show_api() -> Response:
    """FastAPI's own page loads scripts from another origin."""
    return RedirectResponse("/#/api")


@router.post("/sign-out", include_in_schema=False)
def sign_out(request: Request, service: Service) -> Response:
    if cookie := request.state.cookie:
        service.sign_outs.add(*claim_of(cookie))
    response = RedirectResponse("/", 303)
    response.delete_cookie(sign_in.cookie_name(request))
    return response


@router.get("/healthz")
def check_health(service: Service) -> dict[str, str]:
    """503 while the database cannot be written. It needs no token."""
    service.health.check()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def get_metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    text = prometheus_client.generate_latest(service.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
