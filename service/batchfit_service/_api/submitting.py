"""The routes that queue a job: a new one, or one that goes on from another."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from batchfit import Device, Spec, SpecError, Trial
from batchfit._descriptor.bounds import MAX_BYTES
from batchfit._descriptor.documents import parse_document
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.names import suggest
from batchfit._process.devices import requested_devices
from batchfit._records.fingerprint import FORMER_DEFAULT_BASELINE
from batchfit._reports.resources import Job
from batchfit._reports.resuming import carried_trials, resumed_spec
from batchfit_service._api.context import Descriptor, ExistingJob, Parts, Service, read_body, takes
from batchfit_service._api.lookup import Lookup
from batchfit_service._api.problems import ApiError
from batchfit_service._api.trust import admit_stored
from batchfit_service._api.views import FullView, View
from batchfit_service._storage.needs import Need

router = APIRouter(prefix="/api/v1/jobs", tags=["jobs"])
_Key = Annotated[str | None, Header(min_length=1, max_length=255)]
_TIME = {
    "type": ["number", "string"],
    "description": "The new job's `limits.time`, as `30m` or in seconds; by default the same.",
}
_RESUME_BODY = {"schema": {"type": "object", "properties": {"time": _TIME}}}


@router.post(
    "", status_code=202, response_model=Job, openapi_extra=takes("Spec", "application/yaml")
)
def submit_job(
    spec: Descriptor,
    service: Service,
    view: View,
    reuse: Annotated[
        bool, Query(description="Return a job that answers the same question.")
    ] = False,
    idempotency_key: _Key = None,
) -> Response:
    """Queue a job. A repeated `Idempotency-Key` returns the job that it first made."""
    view.require(spec)
    shared_key = _shared_key(spec, view) if reuse else None
    job = service.jobs.with_key(idempotency_key, shared_key)
    if job is None:
        needs = list(_needs(spec, service))
        job = _answered(spec, service, view) if reuse else None
    if job is None:
        most = service.settings.max_queue
        job = service.jobs.add(
            spec, needs, idempotency_key, shared_key, most, submitted_by=view.user_agent
        )
        service.scheduler.wake()
    if not reuse:
        _require_same(job, spec, None)
    return _accepted(job, view)


async def _new_time(request: Request) -> object:
    body = await read_body(request, MAX_BYTES)
    keys = parse_document(body, ".json") if body.strip() else {}
    if problems := [
        (key, f"unknown key; {suggest(key, ['time'])}") for key in keys.keys() - {"time"}
    ]:
        raise SpecError(problems)
    return keys.get("time")


@router.post(
    "/{job_id}/resume",
    status_code=202,
    response_model=Job,
    openapi_extra={"requestBody": {"content": {"application/json": _RESUME_BODY}}},
)
def resume_job(
    ended: ExistingJob,
    time: Annotated[object, Depends(_new_time)],
    service: Service,
    view: View,
    idempotency_key: _Key = None,
) -> Response:
    """Queue a new job that keeps an ended job's trials and goes on from them. 409 with `reasons`
    if the hardware, the framework or the model's files are no longer the same."""
    if ended.report is None:
        raise ApiError(409, "job_open", f"the job is {ended.status}; wait for it, or cancel it")
    allowed = service.settings.allowed
    spec = resumed_spec(ended.report, {} if time is None else {"limits.time": time})
    spec = admit_stored(spec, allowed)
    if (job := service.jobs.with_key(idempotency_key, None)) is None:
        measured_on = ended.report.environment.devices if ended.report.environment else []
        needs = _needs(spec, service, measured_on)
        carried = carried_trials(ended.report, spec, list(needs.values()), allowed)
        earlier: dict[Need, Sequence[Trial]] = {
            need.tied_to(device) if trials else need: trials
            for (need, device), trials in zip(needs.items(), carried, strict=True)
        }
        job = service.jobs.add(
            spec,
            list(earlier),
            idempotency_key,
            most_queued=service.settings.max_queue,
            submitted_by=view.user_agent,
            resumed_from=ended.id,
            earlier=earlier,
        )
        service.scheduler.wake()
    _require_same(job, spec, ended.id)
    return _accepted(job, view)


def _accepted(job: Job, view: FullView) -> Response:
    return view.reply(job, 202, {"Location": f"{router.prefix}/{job.id}"})


def _require_same(job: Job, spec: Spec, resumed_from: str | None) -> None:
    stored = job.spec
    if stored.baseline.batch_size == FORMER_DEFAULT_BASELINE and not spec.baseline.batch_size:
        # The first release stored that size for an unset one.
        baseline = stored.baseline.model_copy(update={"batch_size": None})
        stored = stored.model_copy(update={"baseline": baseline})
    if (stored, job.resumed_from) != (spec, resumed_from):
        detail = "this Idempotency-Key was used for another descriptor; use a new key"
        raise ApiError(422, "idempotency_key_reused", detail)


def _answered(spec: Spec, service: Parts, view: FullView) -> Job | None:
    """Not a job on several devices that recommends another of them."""
    if (answer := Lookup(service, spec, view).answer) is None:
        return None
    if (job := service.jobs.get(answer.job_id)) is None or not view.shows(job):
        return None
    best = job.recommendation
    is_same = best and (best.device, best.device_name) == (answer.device, answer.device_name)
    return job if is_same else None


def _shared_key(spec: Spec, view: FullView) -> str:
    """Callers share a job only with those who are shown the same."""
    question = [spec.model_dump(mode="json", exclude={"name"}), type(view).__name__]
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


def _needs(spec: Spec, service: Parts, like: Sequence[Device] = ()) -> dict[Need, Device]:
    """Each with a device that meets it. On a cluster, one `like` those given is preferred."""
    executor = service.executor
    tied = [Need.of(device).tied_to(device) for device in like]
    devices = executor.devices(framework_for(spec), spec.interpreter)
    if not executor.numbers_cards:
        devices = sorted(devices, key=lambda d: not any(need.is_met_by(d) for need in tied))
    return {
        Need.of(device, spec.interpreter, ":" in asked and executor.numbers_cards): device
        for asked, device in requested_devices(spec, devices)
    }
