from __future__ import annotations

import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import Any, Self
from urllib.parse import quote

import httpx2

from batchfit import Recommendation, Report, Spec, Trial, _home, _resources
from batchfit._report import Device
from batchfit_client._errors import (
    ApiError,
    JobFailedError,
    ServiceUnreachableError,
    WaitTimeoutError,
)

_Descriptor = Spec | Mapping[str, Any] | str | os.PathLike[str]
_POLL_SECONDS = 0.5
_DEFAULT_WAIT_SECONDS = 3600.0


class Client:
    """A connection to a service.

    Example:
        >>> with Client() as client:
        ...     best = client.recommend("torchvision:resnet18")

    Args:
        url: By default `BATCHFIT_URL`, or else the service running on this machine.
        token: By default `BATCHFIT_TOKEN`, or else the local service's, which goes to it alone.
        timeout: Seconds to wait for one response.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 60.0
    ) -> None:
        local_url, local_token = _home.local_service() or (None, None)
        self.url = (url or os.environ.get("BATCHFIT_URL") or local_url or _home.DEFAULT_URL).rstrip(
            "/"
        )
        is_local = self.url.replace("//localhost:", "//127.0.0.1:") == local_url
        token = token or os.environ.get("BATCHFIT_TOKEN")
        if not token and is_local and local_url:
            # `localhost` could also be someone else's listener on the IPv6 loopback.
            self.url, token = local_url, local_token
        self._http = httpx2.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token.strip()}"} if token else {},
            timeout=timeout,
            # A proxy must not see the local token.
            trust_env=not is_local,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def submit(self, spec: _Descriptor) -> Job:
        """Queue a job for a descriptor: a file's path, a mapping, a `Spec` or a model's name."""
        return Job(self, self._request("POST", "/jobs", json=_body(spec)).json())

    def lookup(self, spec: _Descriptor) -> Recommendation | None:
        """The stored answer to the same question, if there is one."""
        try:
            response = self._request("POST", "/recommendations/lookup", json=_body(spec))
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return _resources.StoredRecommendation.model_validate(response.json())

    def recommend(
        self, spec: _Descriptor, timeout: float | None = _DEFAULT_WAIT_SECONDS
    ) -> Recommendation:
        """The stored answer if there is one; else tunes, and raises as `Job.wait` does."""
        found = self.lookup(spec) or self.submit(spec).wait(timeout).recommendation
        assert found is not None
        return found

    def job(self, job_id: str) -> Job:
        return Job(self, self._request("GET", f"/jobs/{quote(job_id, safe='')}").json())

    def jobs(self, *, status: str | None = None) -> Iterator[Job]:
        """Newest first."""
        return (Job(self, item) for item in self._items("/jobs", status=status))

    def recommendations(
        self, *, model: str | None = None, device: str | None = None, mode: str | None = None
    ) -> Iterator[Recommendation]:
        """Newest first."""
        items = self._items("/recommendations", model=model, device=device, mode=mode)
        return map(_resources.StoredRecommendation.model_validate, items)

    def devices(self) -> list[Device]:
        return [Device.model_validate(item) for item in self._items("/devices")]

    def _items(self, path: str, **filters: str | None) -> Iterator[Any]:
        params = {name: value for name, value in filters.items() if value is not None}
        while True:
            page = self._request("GET", path, params=params).json()
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            params["cursor"] = page["next_cursor"]

    def _request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx2.TransportError as error:
            fix = "start one with `batchfit serve`, or set BATCHFIT_URL"
            raise ServiceUnreachableError(
                f"no service answers at {self.url} ({error}); {fix}"
            ) from None
        if response.is_success:
            return response
        is_problem = response.headers.get("content-type") == "application/problem+json"
        problem = response.json() if is_problem else {}
        detail = problem.get("detail", f"{self.url} answered {response.status_code}")
        if response.status_code == 401:
            detail = f"{self.url} did not accept the token; pass token= or set BATCHFIT_TOKEN"
        raise ApiError(response.status_code, problem.get("code", "http_error"), detail)


class Job:
    """A job on the service, as it was when last loaded."""

    def __init__(self, client: Client, data: object) -> None:
        self._client = client
        self._state = _resources.Job.model_validate(data)

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, status={self.status!r})"

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def status(self) -> str:
        return self._state.status

    @property
    def spec(self) -> Spec:
        return self._state.spec

    @property
    def report(self) -> Report | None:
        return self._state.report

    def reload(self) -> Self:
        self._state = self._client.job(self.id)._state
        return self

    def wait(self, timeout: float | None = _DEFAULT_WAIT_SECONDS) -> Report:
        """Wait for the job to succeed, for at most `timeout` seconds; None waits for ever.

        Raises:
            JobFailedError: It failed or was cancelled.
            WaitTimeoutError: It is still queued or running.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while self.reload().status in _resources.OPEN_STATUSES:
            if (left := deadline - time.monotonic()) <= 0:
                raise WaitTimeoutError(self)
            time.sleep(min(_POLL_SECONDS, left))
        if self.report is None or self.status != "succeeded":
            raise JobFailedError(self)
        return self.report

    def cancel(self) -> Self:
        """Ask the job to stop; a running one does so within moments and keeps its trials."""
        self._client._request("POST", f"/jobs/{self.id}/cancel")
        return self.reload()

    def delete(self) -> None:
        """Delete an ended job with its trials and its recommendation."""
        self._client._request("DELETE", f"/jobs/{self.id}")

    def trials(self) -> list[Trial]:
        return [
            Trial.model_validate(item) for item in self._client._items(f"/jobs/{self.id}/trials")
        ]

    def logs(self) -> str:
        return self._client._request("GET", f"/jobs/{self.id}/logs").text


def _body(descriptor: _Descriptor) -> dict[str, Any]:
    spec = Spec.load(descriptor)._with_folder_marked()
    body = spec.model_dump(mode="json", exclude_unset=True)
    # A file's folder is its root, but means nothing to the service unless files are named.
    if not spec._names_files():
        body.pop("root", None)
    return body
