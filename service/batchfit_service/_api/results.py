"""The routes of recommendations, comparisons, published reports and devices."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from batchfit import Device, SpecError
from batchfit._analysis.prices import hourly_prices
from batchfit._process.device_lock import WAITING
from batchfit._reports.comparison import compare
from batchfit._reports.files import MAX_REPORT_BYTES, parse_report
from batchfit._reports.resources import Comparison, DeviceState, Job, Page, StoredRecommendation
from batchfit_probe import registry
from batchfit_service._api.context import (
    Descriptor,
    Mode,
    Paging,
    Service,
    UserAgent,
    read_body,
    takes,
)
from batchfit_service._api.lookup import Lookup
from batchfit_service._api.problems import ApiError
from batchfit_service._api.replies import reply
from batchfit_service._running.executor import lane_of
from batchfit_service._running.placing import held_lanes

router = APIRouter(prefix="/api/v1", tags=["results"])
_Name = Annotated[str | None, Query(description="A descriptor's whole `name`.")]
_Prices = Annotated[
    list[str],
    Query(
        default_factory=list,
        max_length=100,
        description="`DEVICE=PRICE` or `HOST=PRICE`; repeatable.",
    ),
]


@router.get("/recommendations", response_model=Page[StoredRecommendation])
def list_recommendations(
    service: Service,
    listing: Paging,
    model: str | None = None,
    device: Annotated[str | None, Query(description="An id, a kind or part of a name.")] = None,
    mode: Mode | None = None,
    fingerprint: str | None = None,
    name: _Name = None,
) -> Response:
    """Newest first, unless sorted otherwise."""
    filters = {"model": model, "mode": mode, "fingerprint": fingerprint, "name": name}
    return reply(service.results.list(listing, device, **filters))


@router.post(
    "/recommendations/lookup",
    response_model=StoredRecommendation,
    openapi_extra=takes("Spec", "application/yaml"),
)
def look_up_recommendation(
    spec: Descriptor,
    service: Service,
    accept_busy: Annotated[
        bool, Query(description="Also take an answer that was measured on a busy device.")
    ] = False,
) -> Response:
    """The confirmed answer to the same question, if it still holds and fits the budget. Else 404,
    with `reasons`: for the nearest stored results, what differs or failed."""
    lookup = Lookup(service, spec, accept_busy)
    if lookup.answer is None:
        detail = "no stored recommendation matches; submit a job"
        raise ApiError(404, "not_found", detail, reasons=lookup.reasons())
    return reply(lookup.answer)


@router.get("/comparisons", response_model=Page[Comparison])
def list_comparisons(
    service: Service,
    price: _Prices,
    purchase_price: _Prices,
    model: str | None = None,
    mode: Mode | None = None,
    job_id: Annotated[str | None, Query(description="The workload of this job.")] = None,
    workload_id: str | None = None,
    name: _Name = None,
    years: Annotated[float, Query(ge=0.01, le=100, description="That a purchase runs for.")] = 3,
    cursor: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    limit: Annotated[int, Query(ge=1, le=50)] = 10,
) -> Response:
    """For each workload, its devices ranked by throughput and by cost at the prices given."""
    try:
        prices = hourly_prices(price, purchase_price, years)
    except ValueError as error:
        raise ApiError(422, "invalid_request", f"price: {error}") from None
    filters = {"model": model, "mode": mode, "name": name}
    filters |= {"job_id": job_id, "workload_id": workload_id}
    workloads = service.results.by_workload(cursor, limit + 1, **filters)
    found = list(workloads)
    return reply(
        Page(
            items=[compare(results, prices) for _, results in found[:limit]],
            next_cursor=str(found[limit - 1][0]) if len(found) > limit else None,
        )
    )


@router.post("/reports", status_code=201, response_model=Job, openapi_extra=takes("Report"))
async def publish_report(request: Request, service: Service, user_agent: UserAgent) -> Response:
    """Store a report that was measured elsewhere, as an ended job. Nothing in it is run."""
    body = await read_body(request, MAX_REPORT_BYTES)
    try:
        report = await run_in_threadpool(parse_report, body)
    except SpecError as error:
        raise ApiError(422, "invalid_report", str(error)) from None
    published = report._replace(origin="published")
    job = await run_in_threadpool(service.jobs.publish, published, user_agent)
    headers = {"Location": f"{router.prefix}/jobs/{job.id}"}
    return await run_in_threadpool(reply, job, 201, headers)


@router.get("/devices")
def list_devices(service: Service, framework: str | None = None) -> Page[DeviceState]:
    """Each device under each framework, the preferred one first, with its work."""
    if framework not in (None, "auto", *registry.backends()):
        raise ApiError(
            422, "invalid_request", f"use one of {', '.join(registry.backends())}", "framework"
        )
    devices = service.executor.devices(framework) if framework else service.executor.all_devices()
    runs = service.queue.open_runs()
    running = held_lanes(runs)
    waiting = held_lanes(run for run in runs if run.progress == WAITING)

    def is_held_elsewhere(device: Device) -> bool:
        lane = lane_of(device)
        return lane in waiting if lane in running else service.executor.is_held(device)

    return Page(
        items=[
            DeviceState(
                **dict(device),
                running_job=running.get(lane_of(device)),
                is_held_elsewhere=is_held_elsewhere(device),
                queued_jobs=tuple(
                    r.job_id for r in runs if r.status == "queued" and r.need.is_met_by(device)
                ),
            )
            for device in devices
        ]
    )
