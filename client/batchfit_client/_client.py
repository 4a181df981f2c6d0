"""The client, and its jobs."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Self

import httpx2

from batchfit import Comparison, Device, Recommendation, Report, Spec, StoredRecommendation, Trial
from batchfit._render.progress import Progress
from batchfit._reports.lenient import read
from batchfit._reports.resources import DeviceState, Reason
from batchfit_client import _own_files, _protocol
from batchfit_client._errors import JobFailedError, NotFoundError, WaitTimeoutError
from batchfit_client._events import Event, Following
from batchfit_client._protocol import (
    DEFAULT_WAIT_SECONDS,
    PASSING_ERRORS,
    Descriptor,
    HttpRequest,
    Prices,
)


class Client:
    """A connection to a service.

    Example:
        >>> with Client() as client:
        ...     best = client.recommend("torchvision:resnet18")

    Args:
        url: By default `BATCHFIT_URL`, or else the service running on this machine.
        token: By default `BATCHFIT_TOKEN`, or else the local service's, which goes to it alone.
        timeout: Seconds to wait for one response.
        retries: How often to try again, with growing pauses, when the service is away or busy.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 60.0,
        retries: int = 3,
    ) -> None:
        self.url, settings = _protocol.connection(url, token, timeout)
        self._http = httpx2.Client(**settings)
        self._retries = retries

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, spec: Descriptor, *, idempotency_key: str | None = None) -> Job:
        """Queue a job for a descriptor: a file's path, a mapping, a `Spec` or a model's name.

        Args:
            idempotency_key: Submitting again with the same one returns the first job.
        """
        return self._submit(Spec.load(spec), False, idempotency_key)

    def resume(
        self, job_id: str, time: float | str | None = None, *, argv: Sequence[str] | None = None
    ) -> Job:
        """Queue a new job that keeps an ended job's trials and goes on from them.

        Args:
            time: Its `limits.time`, in seconds or as `30m`; by default the same again.
            argv: A script's arguments again, for a new token, or where the service lacks its
                secrets, as for a published report.

        Raises:
            ApiError: With `reasons`, if the hardware or the model's files are not the same.
        """
        call = _protocol.resumption(job_id, time, argv)
        return Job(self, self._send(call).json())._given(argv or ())

    def lookup(self, spec: Descriptor, *, accept_busy: bool = False) -> StoredRecommendation | None:
        """The stored answer to the same question, if there is one.

        Args:
            accept_busy: Also take one that was measured while others used the device.
        """
        return (self._look_up(spec, accept_busy))[0]

    def lookup_reasons(self, spec: Descriptor, *, accept_busy: bool = False) -> list[Reason]:
        """Why `lookup` gives None: what differs or failed, for the nearest stored results."""
        return (self._look_up(spec, accept_busy))[1]

    def recommend(
        self,
        spec: Descriptor,
        timeout: float | None = DEFAULT_WAIT_SECONDS,
        *,
        progress: bool = False,
        accept_busy: bool = False,
    ) -> Recommendation:
        """The stored answer if there is one; else logs why, tunes, and raises as `Job.wait` does.

        Callers who ask the same at the same time share one job.
        """
        spec = Spec.load(spec)
        stored, reasons = self._look_up(spec, accept_busy)
        if stored:
            return stored
        _protocol.log_retuning(reasons)
        job = self._submit(spec, True, None)
        report = job.wait(timeout, progress=progress)
        _own_files.require_same(spec, report)
        assert report.recommendation is not None
        return report.recommendation

    def publish(self, report: Report) -> Job:
        """Store a report that was measured elsewhere, as an ended job."""
        return Job(self, self._send(_protocol.publication(report)).json())

    def job(self, job_id: str) -> Job:
        return Job(self, self._send(HttpRequest("GET", _protocol.job_path(job_id))).json())

    def jobs(self, *, status: str | None = None, search: str | None = None) -> Iterator[Job]:
        """Newest first. Pages are fetched as they are needed."""
        items = self._items(_protocol.listing("/jobs", status=status, search=search))
        return (Job(self, item) for item in items)

    def recommendations(
        self,
        *,
        model: str | None = None,
        device: str | None = None,
        mode: str | None = None,
        name: str | None = None,
    ) -> Iterator[StoredRecommendation]:
        """Newest first."""
        call = _protocol.listing(
            "/recommendations", model=model, device=device, mode=mode, name=name
        )
        return map(partial(read, StoredRecommendation), self._items(call))

    def comparisons(
        self,
        *,
        model: str | None = None,
        job_id: str | None = None,
        name: str | None = None,
        prices: Prices = None,
        purchase_prices: Prices = None,
        years: float | None = None,
    ) -> Iterator[Comparison]:
        """Each workload's devices, ranked by throughput and by cost.

        Args:
            prices: Per hour, by a GPU's name or a kind of device.
            purchase_prices: The same, spread over `years` (3) of running.
        """
        call = _protocol.comparisons(
            prices, purchase_prices, model=model, job_id=job_id, name=name, years=years
        )
        return map(partial(read, Comparison), self._items(call))

    def devices(self) -> list[Device]:
        return list(map(partial(read, DeviceState), self._items(HttpRequest("GET", "/devices"))))

    def _submit(self, spec: Spec, reuse: bool, idempotency_key: str | None) -> Job:
        call = _protocol.submission(spec, reuse, idempotency_key)
        return Job(self, self._send(call).json())._given(spec.model.argv)

    def _look_up(
        self, spec: Descriptor, accept_busy: bool
    ) -> tuple[StoredRecommendation | None, list[Reason]]:
        spec = Spec.load(spec)
        try:
            response = self._send(_protocol.lookup(spec, accept_busy))
        except NotFoundError as miss:
            if not miss.reasons:
                raise  # not a lookup's answer, but a wrong address
            return None, miss.reasons
        stored = read(StoredRecommendation, response.json())._with_secrets(spec.model.argv)
        report = self.job(stored.job_id).report if _own_files.has_own_copy(spec) else None
        reasons = _own_files.differences(spec, report)
        return None if reasons else stored, reasons

    def _items(self, call: HttpRequest | None) -> Iterator[Any]:
        while call:
            page = self._send(call).json()
            yield from page["items"]
            call = _protocol.next_page(call, page)

    def _send(self, call: HttpRequest) -> httpx2.Response:
        failures = 0
        while True:
            response = None
            try:
                response = self._http.request(**call._asdict())
                if response.is_success:
                    return response
                error = _protocol.refusal(self.url, response)
            except httpx2.TransportError as cause:
                error = _protocol.unreachable(self.url, cause)
            if failures >= self._retries or not isinstance(error, PASSING_ERRORS):
                raise error
            time.sleep(_protocol.pause(failures, response))
            failures += 1


class Job(_protocol.JobState):
    """A job on the service, as it was when last loaded."""

    def __init__(self, client: Client, data: object) -> None:
        super().__init__(data)
        self._client = client

    def reload(self) -> Self:
        self._state = self._client.job(self.id)._state
        return self

    def events(self, timeout: float | None = None) -> Iterator[Event]:
        """Every trial once, from the first, until the job ends. It reconnects by itself.

        Raises:
            WaitTimeoutError: The job did not end within `timeout` seconds.
            ServiceUnreachableError: The service was away for five minutes.
        """
        following, client = Following(self, timeout), self._client
        while following.seconds_left > 0:
            error = response = None
            try:
                with client._http.stream(**following.request()) as response:
                    if not response.is_success:
                        response.read()
                        error = _protocol.refusal(client.url, response)
                    for chunk in () if error else response.iter_bytes():
                        yield from following.read(chunk)
                        if following.is_over:
                            break
            except httpx2.TransportError as cause:
                error = _protocol.unreachable(client.url, cause)
            if following.has_ended:
                return
            time.sleep(following.pause(error, response))
        if self.report is None:
            raise WaitTimeoutError(self)

    def wait(self, timeout: float | None = DEFAULT_WAIT_SECONDS, progress: bool = False) -> Report:
        """Wait for the job to succeed, for at most `timeout` seconds; None waits for ever.

        Args:
            progress: Show each trial on standard error.

        Raises:
            JobFailedError: It failed or was cancelled.
            WaitTimeoutError: It is still queued or running.
        """
        if timeout is not None and timeout < 1:
            self.reload()
        if self.report is None:
            with Progress(f"job {self.id}: {self.status}", is_shown=progress) as shown:
                self._on_progress = shown.show_phase
                for event in self.events(timeout):
                    shown.update(event.trial or f"job {self.id}: {event.status}")
        if self.report is None or self.status != "succeeded":
            raise JobFailedError(self)
        return self.report

    def cancel(self) -> Self:
        """Ask the job to stop; a running one does so within two seconds and keeps its trials."""
        self._state = Job(
            self._client, self._client._send(HttpRequest("POST", f"{self._path}/cancel")).json()
        )._state
        return self

    def resume(self, time: float | str | None = None, *, argv: Sequence[str] | None = None) -> Job:
        """A new job that goes on from this one; see `Client.resume`."""
        return self._client.resume(self.id, time, argv=argv)._given(argv or self._argv)

    def delete(self) -> None:
        """Delete an ended job with its trials and its recommendations."""
        self._client._send(HttpRequest("DELETE", self._path))

    def trials(self) -> list[Trial]:
        return list(
            map(
                partial(read, Trial),
                self._client._items(HttpRequest("GET", f"{self._path}/trials")),
            )
        )

    def logs(self) -> str:
        return self._client._send(HttpRequest("GET", f"{self._path}/logs")).text
