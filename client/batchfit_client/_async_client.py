"""`Client` and `Job` for asyncio. Their docstrings hold for these too."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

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

_Item = TypeVar("_Item")


class AsyncClient:
    """Like `Client`, with `await`; lists and events are iterated with `async for`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 60.0,
        retries: int = 3,
    ) -> None:
        self.url, settings = _protocol.connection(url, token, timeout)
        self._http = httpx2.AsyncClient(**settings)
        self._retries = retries

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    async def submit(self, spec: Descriptor, *, idempotency_key: str | None = None) -> AsyncJob:
        return await self._submit(Spec.load(spec), False, idempotency_key)

    async def resume(
        self, job_id: str, time: float | str | None = None, *, argv: Sequence[str] | None = None
    ) -> AsyncJob:
        return (await self._job(_protocol.resumption(job_id, time, argv)))._given(argv or ())

    async def lookup(
        self, spec: Descriptor, *, accept_busy: bool = False
    ) -> StoredRecommendation | None:
        return (await self._look_up(spec, accept_busy))[0]

    async def lookup_reasons(self, spec: Descriptor, *, accept_busy: bool = False) -> list[Reason]:
        return (await self._look_up(spec, accept_busy))[1]

    async def recommend(
        self,
        spec: Descriptor,
        timeout: float | None = DEFAULT_WAIT_SECONDS,
        *,
        progress: bool = False,
        accept_busy: bool = False,
    ) -> Recommendation:
        spec = Spec.load(spec)
        stored, reasons = await self._look_up(spec, accept_busy)
        if stored:
            return stored
        _protocol.log_retuning(reasons)
        job = await self._submit(spec, True, None)
        report = await job.wait(timeout, progress=progress)
        _own_files.require_same(spec, report)
        assert report.recommendation is not None
        return report.recommendation

    async def publish(self, report: Report) -> AsyncJob:
        return await self._job(_protocol.publication(report))

    async def job(self, job_id: str) -> AsyncJob:
        return await self._job(HttpRequest("GET", _protocol.job_path(job_id)))

    def jobs(
        self, *, status: str | None = None, search: str | None = None
    ) -> AsyncIterator[AsyncJob]:
        return self._items(
            _protocol.listing("/jobs", status=status, search=search), partial(AsyncJob, self)
        )

    def recommendations(
        self,
        *,
        model: str | None = None,
        device: str | None = None,
        mode: str | None = None,
        name: str | None = None,
    ) -> AsyncIterator[StoredRecommendation]:
        call = _protocol.listing(
            "/recommendations", model=model, device=device, mode=mode, name=name
        )
        return self._items(call, partial(read, StoredRecommendation))

    def comparisons(
        self,
        *,
        model: str | None = None,
        job_id: str | None = None,
        name: str | None = None,
        prices: Prices = None,
        purchase_prices: Prices = None,
        years: float | None = None,
    ) -> AsyncIterator[Comparison]:
        call = _protocol.comparisons(
            prices, purchase_prices, model=model, job_id=job_id, name=name, years=years
        )
        return self._items(call, partial(read, Comparison))

    async def devices(self) -> list[Device]:
        return [
            device
            async for device in self._items(
                HttpRequest("GET", "/devices"), partial(read, DeviceState)
            )
        ]

    async def _job(self, call: HttpRequest) -> AsyncJob:
        return AsyncJob(self, (await self._send(call)).json())

    async def _submit(self, spec: Spec, reuse: bool, idempotency_key: str | None) -> AsyncJob:
        job = await self._job(_protocol.submission(spec, reuse, idempotency_key))
        return job._given(spec.model.argv)

    async def _look_up(
        self, spec: Descriptor, accept_busy: bool
    ) -> tuple[StoredRecommendation | None, list[Reason]]:
        spec = Spec.load(spec)
        try:
            response = await self._send(_protocol.lookup(spec, accept_busy))
        except NotFoundError as miss:
            if not miss.reasons:
                raise  # not a lookup's answer, but a wrong address
            return None, miss.reasons
        stored = read(StoredRecommendation, response.json())._with_secrets(spec.model.argv)
        report = (await self.job(stored.job_id)).report if _own_files.has_own_copy(spec) else None
        reasons = _own_files.differences(spec, report)
        return None if reasons else stored, reasons

    async def _items(
        self, call: HttpRequest | None, convert: Callable[[Any], _Item]
    ) -> AsyncIterator[_Item]:
        while call:
            page = (await self._send(call)).json()
            for item in page["items"]:
                yield convert(item)
            call = _protocol.next_page(call, page)

    async def _send(self, call: HttpRequest) -> httpx2.Response:
        failures = 0
        while True:
            response = None
            try:
                response = await self._http.request(**call._asdict())
                if response.is_success:
                    return response
                error = _protocol.refusal(self.url, response)
            except httpx2.TransportError as cause:
                error = _protocol.unreachable(self.url, cause)
            if failures >= self._retries or not isinstance(error, PASSING_ERRORS):
                raise error
            await asyncio.sleep(_protocol.pause(failures, response))
            failures += 1


class AsyncJob(_protocol.JobState):
    """Like `Job`, with `await`."""

    def __init__(self, client: AsyncClient, data: object) -> None:
        super().__init__(data)
        self._client = client

    async def reload(self) -> Self:
        self._state = (await self._client.job(self.id))._state
        return self

    async def events(self, timeout: float | None = None) -> AsyncIterator[Event]:
        following, client = Following(self, timeout), self._client
        while following.seconds_left > 0:
            error = response = None
            try:
                async with client._http.stream(**following.request()) as response:
                    if not response.is_success:
                        await response.aread()
                        error = _protocol.refusal(client.url, response)
                    else:
                        async for chunk in response.aiter_bytes():
                            for event in following.read(chunk):
                                yield event
                            if following.is_over:
                                break
            except httpx2.TransportError as cause:
                error = _protocol.unreachable(client.url, cause)
            if following.has_ended:
                return
            await asyncio.sleep(following.pause(error, response))
        if self.report is None:
            raise WaitTimeoutError(self)

    async def wait(
        self, timeout: float | None = DEFAULT_WAIT_SECONDS, progress: bool = False
    ) -> Report:
        if timeout is not None and timeout < 1:
            await self.reload()
        if self.report is None:
            with Progress(f"job {self.id}: {self.status}", is_shown=progress) as shown:
                self._on_progress = shown.show_phase
                async for event in self.events(timeout):
                    shown.update(event.trial or f"job {self.id}: {event.status}")
        if self.report is None or self.status != "succeeded":
            raise JobFailedError(self)
        return self.report

    async def cancel(self) -> Self:
        self._state = (await self._client._job(HttpRequest("POST", f"{self._path}/cancel")))._state
        return self

    async def resume(
        self, time: float | str | None = None, *, argv: Sequence[str] | None = None
    ) -> AsyncJob:
        return (await self._client.resume(self.id, time, argv=argv))._given(argv or self._argv)

    async def delete(self) -> None:
        await self._client._send(HttpRequest("DELETE", self._path))

    async def trials(self) -> list[Trial]:
        call = HttpRequest("GET", f"{self._path}/trials")
        return [trial async for trial in self._client._items(call, partial(read, Trial))]

    async def logs(self) -> str:
        return (await self._client._send(HttpRequest("GET", f"{self._path}/logs"))).text
