"""The routes that queue a job: a new one, or one that goes on from another."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Request, Response

from batchfit import Device, Spec, SpecError, Trial
from batchfit._descriptor.bounds import MAX_BYTES
from batchfit._descriptor.documents import parse_document
from batchfit._descriptor.frameworks import framework_for
from batchfit._descriptor.names import suggest
from batchfit._descriptor.script_processes import gpus_wanted
from batchfit._errors import JobError
from batchfit._process.device_lock import SHARING_THE_HOST
from batchfit._process.devices import requested_devices
from batchfit._reports.questions import descriptors_of
from batchfit._reports.resources import Job
from batchfit._reports.resuming import carried_trials, resumed_spec
from batchfit_service._api.context import (
    Dependencies,
    Descriptor,
    ExistingJob,
    Service,
    UserAgent,
    existing_job,
    read_body,
    takes,
)
from batchfit_service._api.lookup import Lookup
from batchfit_service._api.problems import ApiError
from batchfit_service._api.replies import reply
from batchfit_service._api.trust import admit_stored
from batchfit_service._running.placing import places_for
from batchfit_service._storage.needs import Need

router = APIRouter(prefix="/api/v1/jobs", tags=["jobs"])
_Key = Annotated[str | None, Header(min_length=1, max_length=255)]
_TIME = {
    "type": ["number", "string"],
    "description": "The new job's `limits.time`, as `30m` or in seconds; by default the same.",
}
_ARGV = {
    "type": ["array", "string"],
    "items": {"type": "string"},
    "description": "A script's arguments again, with its secrets; by default the stored ones.",
}
_RESUME_BODY = {"schema": {"type": "object", "properties": {"time": _TIME, "argv": _ARGV}}}
# The descriptor key that each of those sets.
_RESUME_KEYS = {"time": "limits.time", "argv": "model.argv"}


@router.post(
    "", status_code=202, response_model=Job, openapi_extra=takes("Spec", "application/yaml")
)
def submit_job(
    spec: Descriptor,
    service: Service,
    user_agent: UserAgent,
    reuse: Annotated[
        bool, Query(description="Return a job that answers the same question.")
    ] = False,
    secrets_from: Annotated[
        str | None,
        Query(description="A job of the same script, whose secrets fill in masked arguments."),
    ] = None,
    idempotency_key: _Key = None,
) -> Response:
    """Queue a job. A repeated `Idempotency-Key` returns the job that it first made."""
    if secrets_from:
        spec = service.jobs.with_secrets(spec, existing_job(secrets_from, service))
    shared_key = _shared_key(spec) if reuse else None
    job = service.jobs.with_key(idempotency_key, shared_key)
    if job is None:
        needs = list(_needs(spec, service))
        job = _answered(spec, service) if reuse else None
    if job is None:
        spec._require_secrets("write the value in its place")
        most = service.settings.max_queue
        job = service.jobs.add(
            spec, needs, idempotency_key, shared_key, most, submitted_by=user_agent
        )
        service.scheduler.wake()
    if not reuse:
        _require_same(job, spec, None)
    return _accepted(job)


async def _overrides(request: Request) -> dict[str, object]:
    body = await read_body(request, MAX_BYTES)
    keys = parse_document(body, ".json") if body.strip() else {}
    if problems := [
        (key, f"unknown key; {suggest(key, _RESUME_KEYS)}") for key in keys.keys() - _RESUME_KEYS
    ]:
        raise SpecError(problems)
    return {_RESUME_KEYS[key]: value for key, value in keys.items() if value is not None}


@router.post(
    "/{job_id}/resume",
    status_code=202,
    response_model=Job,
    openapi_extra={"requestBody": {"content": {"application/json": _RESUME_BODY}}},
)
def resume_job(
    ended: ExistingJob,
    overrides: Annotated[dict[str, object], Depends(_overrides)],
    service: Service,
    user_agent: UserAgent,
    idempotency_key: _Key = None,
) -> Response:
    """Queue a new job that keeps an ended job's trials and goes on from them. 409 with `reasons`
    if the hardware, the framework or the model's files are no longer the same."""
    if ended.report is None:
        raise ApiError(409, "job_open", f"the job is {ended.status}; wait for it, or cancel it")
    allowed = service.settings.allowed
    spec = admit_stored(resumed_spec(ended.report, overrides), allowed)
    if (job := service.jobs.with_key(idempotency_key, None)) is None:
        spec = service.jobs.with_secrets(spec, ended)
        spec._require_secrets(
            "give all the script's arguments again, as in `batchfit jobs resume ID -- ARGS`, or "
            "as `argv`"
        )
        measured_on = ended.report.environment.devices if ended.report.environment else []
        needs = _needs(spec, service, measured_on)
        carried = carried_trials(
            ended.report, spec, list(needs.values()), allowed, packages_at=service.executor.packages
        )
        earlier: dict[Need, Sequence[Trial]] = {
            need.tied_to(device) if trials else need: trials
            for (need, device), trials in zip(needs.items(), carried, strict=True)
        }
        job = service.jobs.add(
            spec,
            list(earlier),
            idempotency_key,
            most_queued=service.settings.max_queue,
            submitted_by=user_agent,
            resumed_from=ended.id,
            earlier=earlier,
        )
        service.scheduler.wake()
    _require_same(job, spec, ended.id)
    return _accepted(job)


def _accepted(job: Job) -> Response:
    return reply(job, 202, {"Location": f"{router.prefix}/{job.id}"})


def _as_asked(spec: Spec) -> dict[str, object]:
    """`auto` asks the same as the objective that it stands for."""
    return spec._with_objective(spec._objective()).model_dump()


def _require_same(job: Job, spec: Spec, resumed_from: str | None) -> None:
    stored = descriptors_of(job.report) if job.report else [job.spec]
    is_same = _as_asked(spec._masked()) in map(_as_asked, stored)
    if not is_same or job.resumed_from != resumed_from:
        detail = "this Idempotency-Key was used for another descriptor; use a new key"
        raise ApiError(422, "idempotency_key_reused", detail)


def _answered(spec: Spec, service: Dependencies) -> Job | None:
    """Not a job on several devices that recommends another of them."""
    if (answer := Lookup(service, spec).answer) is None:
        return None
    if (job := service.jobs.get(answer.job_id)) is None:
        return None
    best = job.recommendation
    is_same = best and (best.device, best.device_name) == (answer.device, answer.device_name)
    return job if is_same else None


def _shared_key(spec: Spec) -> str:
    question = spec._masked().model_dump(mode="json", exclude={"name"})
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


def _needs(spec: Spec, service: Dependencies, like: Sequence[Device] = ()) -> dict[Need, Device]:
    """Each with a device that meets it. On a cluster, one `like` those given is preferred."""
    executor = service.executor
    tied = [Need.of(device).tied_to(device) for device in like]
    devices = executor.devices(framework_for(spec), spec.interpreter)
    if not executor.numbers_gpus:
        devices = sorted(devices, key=lambda d: not any(need.is_met_by(d) for need in tied))
    return {
        _with_count(
            Need.of(device, spec.interpreter, ":" in asked and executor.numbers_gpus), spec, devices
        ): device
        for asked, device in requested_devices(spec, devices, like)
    }


def _with_count(need: Need, spec: Spec, devices: Sequence[Device]) -> Need:
    if need.kind in SHARING_THE_HOST or (wanted := gpus_wanted(spec)) == 1:
        return need
    counts = range(wanted or len(devices), 0, -1)
    most = next(n for n in counts if places_for(replace(need, count=n), devices))
    if most < wanted and spec.world_size == 1:
        cause = f"the launcher starts {wanted} processes, and a node has {most} of {need.label}"
        fix = f"start fewer, or set world_size: {wanted} to estimate one rank's memory"
        raise JobError("device_not_found", f"{cause}; {fix}")
    return replace(need, count=1 if most < wanted else most)
