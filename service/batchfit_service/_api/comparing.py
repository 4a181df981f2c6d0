"""What the dashboard's comparison draws. It is no part of the API."""

from collections.abc import Iterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from batchfit import StoredRecommendation
from batchfit._render.rows import title
from batchfit._reports.comparison import best_of_each_device
from batchfit._reports.races import for_speed, latest_races
from batchfit._reports.resources import Job
from batchfit._search.bench import Point
from batchfit_service._api.context import Service
from batchfit_service._storage.results import Results

router = APIRouter()
_MOST_JOBS = 100


@router.get("/views/comparison", include_in_schema=False)
def get_comparison_view(
    service: Service,
    job: Annotated[list[str], Query(default_factory=list)],
    workload: str | None = None,
    workload_of: str | None = None,
) -> Response:
    """The answers of each `job`, or else one workload's best on each device."""
    ids, wanted = job, None
    if not job and (workload or workload_of):
        wanted = set(map(_place, _of_each_device(service.results, workload, workload_of)))
        # A job that was cancelled has an answer, but no stored one.
        ids = sorted(job_id for job_id, *_ in wanted) or [workload_of or ""]
    entries: list[dict[str, object]] = []
    left_out = []
    for index, job_id in enumerate(filter(None, dict.fromkeys(ids))):
        if index >= _MOST_JOBS:
            left_out.append({"id": job_id, "cause": f"{_MOST_JOBS} are compared at most"})
        elif (stored := service.jobs.get(job_id)) is None:
            left_out.append({"id": job_id, "cause": "it has been deleted, or never existed"})
        elif stored.recommendation is None:
            cause = f"it has no answer ({stored.status})"
            left_out.append({"id": job_id, "name": title(stored.spec), "cause": cause})
        else:
            entries += _entries(stored, wanted)
    body = to_json({"entries": entries, "left_out": left_out})
    return Response(body, media_type="application/json")


def _of_each_device(
    results: Results, workload: str | None, job_id: str | None
) -> Iterator[StoredRecommendation]:
    """Its fastest result and its latest race, neither of which stands for the other."""
    first = next(results.candidates(workload_id=workload, job_id=job_id), None)
    if first is None:
        return
    workload = first.answer.workload_id
    answers = [found.answer for found in results.candidates(workload_id=workload)]
    yield from best_of_each_device(a for a in for_speed(answers) if a.samples_per_second)
    yield from latest_races(answers)


def _place(best: StoredRecommendation) -> tuple[str, str, str]:
    return best.job_id, best.device, best.device_name


def _entries(job: Job, wanted: set[tuple[str, str, str]] | None) -> Iterator[dict[str, object]]:
    """Each answer with the trials of its own curve."""
    assert job.report is not None
    for best, _ in StoredRecommendation._all_in(job.report, job.id, job.created_at):
        curve = best.device, best.device_name, best.runtime, Point.of(best).variant
        trials = [
            trial
            for trial in job.report.trials
            if (trial.device, trial.device_name, trial.runtime, Point.of(trial).variant) == curve
            and trial.status != "interrupted"
        ]
        if not wanted or _place(best) in wanted:
            yield {"best": best, "trials": trials}
