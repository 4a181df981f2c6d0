"""The service with much stored and many callers, on both databases. Stored rows are copies of one
real job's, under other keys."""

from __future__ import annotations

import contextlib
import shutil
import statistics
import tempfile
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx2
from playwright.sync_api import sync_playwright
from sqlalchemy import func, select

from batchfit_client import Client
from batchfit_service._storage.database import open_database
from batchfit_service._storage.tables import JobRow, RecommendationRow
from harness import verdict
from postgres import running_postgres
from running_service import serving

SPEC = {"model": "torchvision:squeezenet1_1", "dataset": {"inputs": "3x32x32"}, "mode": "infer"}
SPEC |= {"device": "cpu", "dtypes": "fp32", "limits": {"max_batch_size": 64}}
SLOW = SPEC | {"model": "torchvision:resnet50", "mode": "train", "limits": {"time": "5m"}}
JOBS, SIZES, CALLS, CLIENTS, LOAD_SECONDS = 10_000, (10_000, 100_000), 500, 50, 15
CALLS_OF = {
    "lookup": ("POST", "/api/v1/recommendations/lookup", SPEC),
    "list": ("GET", "/api/v1/recommendations", None),
    "list by model": ("GET", "/api/v1/recommendations?model=timm:model-7", None),
}


def fill(database: str, recommendations: int) -> None:
    with open_database(database) as engine, engine.begin() as connection:

        def first(table: Any) -> dict[str, Any]:
            row = (
                connection.execute(table.__table__.select().order_by(table.position))
                .mappings()
                .first()
            )
            return {name: value for name, value in row.items() if name != "position"}

        job, best, ids = (
            first(JobRow),
            first(RecommendationRow),
            [uuid.uuid4().hex for _ in range(JOBS)],
        )
        jobs = [
            job | {"id": own, "idempotency_key": None, "name": f"job {n}"}
            for n, own in enumerate(ids)
        ]
        connection.execute(JobRow.__table__.insert(), jobs)
        count = recommendations - connection.scalar(
            select(func.count()).select_from(RecommendationRow)
        )
        keys = ("question_key", "fingerprint")
        rows = [
            best
            | {"job_id": ids[n % JOBS], "workload_id": f"{n % 5000:016}"}
            | dict.fromkeys(keys, uuid.uuid4().hex)
            | dict.fromkeys(("model", "model_key"), f"timm:model-{n % 100}")
            for n in range(count)
        ]
        connection.execute(RecommendationRow.__table__.insert(), rows)


def p99_milliseconds(services: list[Any], method: str, path: str, body: Any) -> list[float]:
    """The services alternate, so that the machine's noise falls on both alike."""
    times: list[list[float]] = [[] for _ in services]
    for _ in range(CALLS + 20):
        for service, own in zip(services, times, strict=True):
            start = time.perf_counter()
            service.http.request(method, path, json=body).raise_for_status()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.quantiles(own[20:], n=100)[98] for own in times]


def dashboard_seconds(service: Any) -> float:
    """From the first request of a new browser profile to the first rows on the page."""
    times = []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        for _ in range(5):
            page, start = browser.new_page(), time.perf_counter()
            page.goto(service.link)
            page.locator("tbody tr").first.wait_for()
            times.append(time.perf_counter() - start)
            page.close()
    return statistics.median(times)


def under_load(service: Any) -> tuple[Counter[object], int]:
    """The statuses that the callers got, and how many streams had every trial once."""
    job = service.client.submit(SLOW)
    next(event for event in job.events(300) if event.trial)
    end = time.monotonic() + LOAD_SECONDS

    def call(_: int) -> Counter[object]:
        seen: Counter[object] = Counter()
        with httpx2.Client(
            base_url=service.url, headers=service.http.headers, timeout=60, trust_env=False
        ) as http:
            while time.monotonic() < end:
                answers = [http.request(m, path, json=body) for m, path, body in CALLS_OF.values()]
                answers += [
                    http.get("/api/v1/jobs?brief=true"),
                    made := http.post("/api/v1/jobs", json=SPEC),
                ]
                answers.append(http.post(f"{made.headers.get('location')}/cancel"))
                seen.update(answer.status_code for answer in answers)
        return seen

    def follow(_: int) -> list[Any]:
        with Client(service.url, service.token, retries=0) as client:
            return [event.trial for event in client.job(job.id).events(300) if event.trial]

    with ThreadPoolExecutor(2 * CLIENTS) as pool:
        streams = pool.map(follow, range(CLIENTS))
        statuses = sum(pool.map(call, range(CLIENTS)), Counter())
        if job.reload().status != "running":
            raise RuntimeError("the job ended before the load did")
        job.cancel()
        streams = list(streams)
    return statuses, streams.count(job.trials())


def run(name: str, databases: list[str], folder: Path) -> dict[str, bool]:
    results = {}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        services = [
            stack.enter_context(serving(folder, "--database", d, stderr=log)) for d in databases
        ]
        for service, database, size in zip(services, databases, SIZES, strict=True):
            service.client.recommend(SPEC)
            fill(database, size)
        time.sleep(5)  # for the writes to reach the disk
        for label, call in CALLS_OF.items():
            few, many = p99_milliseconds(services, *call)
            text = f"{name} {label}: p99 {many:.1f} ms at 100,000, {many / few:.2f}x that at 10,000"
            results[text] = many < 50 and many <= 1.5 * few
        seconds = dashboard_seconds(services[1])
        results[f"{name}: the list of {JOBS:,} jobs is ready in {seconds:.2f} s"] = seconds < 1
        statuses, whole = under_load(services[1])
        failed = 'status="5' in services[1].http.get("/metrics").text
    troubles = sum((folder / "log").read_text().count(word) for word in (" warning ", " error "))
    text = f"{name}: statuses {dict(statuses)}, {whole} whole streams, {troubles} warnings logged"
    results[text] = max(statuses) < 400 and whole == CLIENTS and not troubles and not failed
    return results


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, running_postgres() as server:
        results = run("SQLite", [f"{folder}/{size}.db" for size in SIZES], Path(folder))
        results |= run("PostgreSQL", [server.new_database() for _ in SIZES], Path(folder))
    verdict(results)


if __name__ == "__main__":
    main()
