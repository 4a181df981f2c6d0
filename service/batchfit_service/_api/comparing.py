"""What the dashboard's comparison draws. It is no part of the API."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from pydantic_core import to_json

from batchfit import StoredRecommendation, Trial
from batchfit._analysis.prices import hourly_prices
from batchfit._render.rows import title
from batchfit._reports.comparison import best_of_each_device, ranked
from batchfit._reports.places import device_labels, how_it_ran
from batchfit._reports.races import for_speed, latest_races, seeks_speed
from batchfit._reports.resources import Job
from batchfit._search.bench import Point
from batchfit_service._api.context import Dependencies, Service
from batchfit_service._storage.results import Results

router = APIRouter()
_MOST_JOBS, _YEARS_OF_USE = 100, 3
_Texts = Annotated[list[str], Query(default_factory=list)]


class _Entry(NamedTuple):
    """An answer, with the trials of its own curve."""

    best: StoredRecommendation
    trials: list[Trial]


@router.get("/views/comparison", include_in_schema=False)
def get_comparison_view(
    service: Service,
    job: _Texts,
    price: _Texts,
    purchase_price: _Texts,
    basis: Literal["hour", "purchase"] = "hour",
    workload: str | None = None,
    workload_of: str | None = None,
) -> Response:
    """The answers of each `job`, or else one workload's best on each device. Prices are
    `LABEL=PRICE`, by the label of a row's `device`."""
    entries, left_out = _chosen(service, job, workload, workload_of)
    is_bought = basis == "purchase"
    prices = _typed(purchase_price if is_bought else price, is_bought)
    label = device_labels(entry.best for entry in entries)
    groups = defaultdict(list)
    for best, _ in entries:
        own = None if is_bought else best.price_per_hour
        groups[not seeks_speed(best), best.workload_id].append((best, prices.get(label(best), own)))
    trials = {_identity(best): own for best, own in entries}
    tables = [
        [
            dict(row)
            | {"device": label(row.result), "place": label(row.result) + how_it_ran(row.result)}
            | {"has_own_price": label(row.result) not in prices}
            | {"trials": trials[_identity(row.result)]}
            for row in ranked(priced)
        ]
        for _, priced in sorted(groups.items(), key=lambda group: group[0][0])
    ]
    unreadable = [name for name, hourly in prices.items() if hourly is None]
    body = {"tables": tables, "left_out": left_out, "unreadable_prices": unreadable}
    return Response(to_json(body), media_type="application/json")


def _typed(texts: list[str], is_bought: bool) -> Mapping[str, float | None]:
    """By the hour; None for one that is no price."""
    prices: dict[str, float | None] = {}
    for text in texts:
        prices[text.rpartition("=")[0]] = None
        with contextlib.suppress(ValueError):
            prices |= hourly_prices([text] * (not is_bought), [text] * is_bought, _YEARS_OF_USE)
    return prices


def _chosen(
    service: Dependencies, ids: list[str], workload: str | None, workload_of: str | None
) -> tuple[list[_Entry], list[dict[str, str]]]:
    """The entries, and the jobs that are left out."""
    wanted = set()
    if not ids and (workload or workload_of):
        wanted = set(map(_identity, _of_each_device(service.results, workload, workload_of)))
        ids = [workload_of or "", *sorted(job_id for job_id, *_ in wanted)]
    entries: list[_Entry] = []
    left_out = []
    for index, job_id in enumerate(filter(None, dict.fromkeys(ids))):
        if index >= _MOST_JOBS:
            left_out.append({"id": job_id, "cause": f"{_MOST_JOBS} are compared at most"})
        elif (stored := service.jobs.get(job_id)) is None:
            left_out.append({"id": job_id, "cause": "it has been deleted, or never existed"})
        elif not (stored.recommendation and stored.recommendation.samples_per_second):
            cause = "its memory was only estimated, so it has no rate"
            cause = cause if stored.recommendation else f"it has no answer ({stored.status})"
            left_out.append({"id": job_id, "name": title(stored.spec), "cause": cause})
        else:
            is_whole = not wanted or job_id == workload_of
            entries += (e for e in _entries(stored) if is_whole or _identity(e.best) in wanted)
    return entries, left_out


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


def _identity(best: StoredRecommendation) -> tuple[str, str, str]:
    return best.job_id, best.device, best.device_name


def _entries(job: Job) -> Iterator[_Entry]:
    assert job.report is not None
    for best, _ in StoredRecommendation._all_in(job.report, job.id, job.created_at):
        curve = best.device, best.device_name, best.runtime, Point.of(best).variant
        trials = [
            trial
            for trial in job.report.trials
            if (trial.device, trial.device_name, trial.runtime, Point.of(trial).variant) == curve
            and trial.status != "interrupted"
        ]
        yield _Entry(best, trials)
