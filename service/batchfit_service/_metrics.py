"""What /metrics reports."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy.exc import SQLAlchemyError

from batchfit._reports.resources import JobStatus


class Metrics(Collector):
    """The service's counters, and a collector of its jobs by status."""

    def __init__(
        self, count_jobs: Callable[[], Mapping[str, int]], check: Callable[[], None]
    ) -> None:
        self._check = check
        self._count_jobs = count_jobs
        self.registry = own = CollectorRegistry(auto_describe=False)
        self.requests = Histogram(
            "batchfit_request_seconds",
            "Time until a response begins.",
            ["method", "route", "status"],
            buckets=(0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=own,
        )
        self.trials = Counter("batchfit_trials", "Trials measured.", ["status"], registry=own)
        self.lost_attempts = Counter(
            "batchfit_lost_attempts", "Attempts whose worker, node or service died.", registry=own
        )
        ProcessCollector(registry=own)
        own.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts, is_up = None, False
        with contextlib.suppress(SQLAlchemyError):
            counts = self._count_jobs()
            self._check()
            is_up = True
        yield GaugeMetricFamily("batchfit_database_up", "Whether it can be written.", is_up)
        if counts is not None:
            jobs = GaugeMetricFamily("batchfit_jobs", "Stored jobs.", labels=["status"])
            for status in get_args(JobStatus):
                jobs.add_metric([status], counts.get(status, 0))
            yield jobs
