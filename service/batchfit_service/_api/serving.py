"""Whether a job's answer is the one that a lookup of its descriptor gives."""

from __future__ import annotations

from batchfit import BatchfitError, Spec, StoredRecommendation
from batchfit._reports.resources import OPEN_STATUSES, Job, Reason
from batchfit_service._api.context import Dependencies
from batchfit_service._api.lookup import Lookup
from batchfit_service._api.problems import ApiError
from batchfit_service._api.trust import admit_stored


def why_not_served(job: Job, service: Dependencies) -> list[Reason]:
    if job.status != "succeeded":
        state = "has not ended yet" if job.status in OPEN_STATUSES else "did not succeed"
        return [Reason(code="no_answer", message=f"The job {state}.", job_id=job.id)]
    try:
        spec = _asked_again(job.spec, service)
        if reasons := Lookup(service, spec, job_id=job.id).reasons():
            return reasons
        served = Lookup(service, spec).answer
    except (ApiError, BatchfitError) as error:
        cause = error.detail if isinstance(error, ApiError) else str(error)
        message = f"This service would refuse its descriptor: {cause}"
        return [Reason(code="refused", message=message, job_id=job.id)]
    if served and served.job_id != job.id:
        message = "A later job's answer to the same question is served instead."
        return [Reason(code="superseded", message=message, job_id=served.job_id)]
    return []


def answer_served_for(spec: Spec, service: Dependencies) -> StoredRecommendation | None:
    """For a stored descriptor."""
    try:
        return Lookup(service, _asked_again(spec, service)).answer
    except (ApiError, BatchfitError):
        return None


def _asked_again(spec: Spec, service: Dependencies) -> Spec:
    return admit_stored(Spec.load(spec.model_dump(mode="json")), service.settings.allowed)
