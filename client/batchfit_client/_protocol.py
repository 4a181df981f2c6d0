"""What the two clients share: everything that does no input or output."""

from __future__ import annotations

import contextlib
import logging
import os
import random
import shlex
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx2

from batchfit import BatchfitError, Recommendation, Report, Spec, SpecError, __version__, _home
from batchfit._descriptor.bounds import encoding_problem
from batchfit._render.progress import printable
from batchfit._reports import resources as _resources
from batchfit._reports.lenient import read
from batchfit._reports.resources import Reason
from batchfit_client import _errors

Descriptor = Spec | Mapping[str, Any] | str | os.PathLike[str]
Prices = Mapping[str, float] | None
DEFAULT_WAIT_SECONDS = 3600.0
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.5, 8.0, 60.0
_NEW_QUESTION_CODES = ("not_tuned", "differs", "device")
_ERRORS: dict[int, type[_errors.ApiError]] = {
    401: _errors.AuthenticationError,
    403: _errors.NotAllowedError,
    404: _errors.NotFoundError,
    413: _errors.InvalidRequestError,
    422: _errors.InvalidRequestError,
    429: _errors.QueueFullError,
    **dict.fromkeys((502, 503, 504), _errors.ServiceUnavailableError),
}
# Worth another try. Every request can bear one: a submission carries an idempotency key.
PASSING_ERRORS = (
    _errors.ServiceUnreachableError,
    _errors.ServiceUnavailableError,
    _errors.QueueFullError,
)


class HttpRequest(NamedTuple):
    """One request, as the HTTP library takes it."""

    method: str
    url: str
    params: dict[str, Any] | None = None
    json: Any = None
    headers: dict[str, str] | None = None


def connection(url: str | None, token: str | None, timeout: float) -> tuple[str, dict[str, Any]]:
    """The service's address, and the settings of an HTTP client for it."""
    url = (url or os.environ.get("BATCHFIT_URL") or "").rstrip("/")
    url = url if "://" in url or not url else f"http://{url}"
    by_address = url.replace("//localhost:", "//127.0.0.1:")
    local_url, local_token = _home.local_service(by_address) or (None, None)
    url = url or local_url or _home.DEFAULT_URL
    is_local = local_url in (url, by_address)
    token = (token or os.environ.get("BATCHFIT_TOKEN") or "").strip()
    if not token and is_local and local_url:
        # `localhost` could also be someone else's listener on the IPv6 loopback.
        url, token = local_url, local_token
    if token and not (token.isascii() and token.isprintable()):
        raise BatchfitError("the token holds characters that no token has; copy it again")
    try:
        base = httpx2.URL(f"{url}/api/v1")
    except httpx2.InvalidURL:
        base = httpx2.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise BatchfitError(f"{url!r} is no service's address; write it like {_home.DEFAULT_URL}")
    headers = {"User-Agent": f"batchfit/{__version__}"}
    headers |= {"Authorization": f"Bearer {token}"} if token else {}
    # A proxy must not see the local token.
    return url, {
        "base_url": base,
        "headers": headers,
        "timeout": timeout,
        "trust_env": not is_local,
    }


def submission(spec: Spec, reuse: bool, idempotency_key: str | None) -> HttpRequest:
    body, headers = _described(spec)
    headers["Idempotency-Key"] = idempotency_key or uuid.uuid4().hex
    return HttpRequest("POST", "/jobs", {"reuse": True} if reuse else None, body, headers)


def resumption(job_id: str, time: float | str | None, argv: Sequence[str] | None) -> HttpRequest:
    keys = {"time": time, "argv": None if argv is None else _words(argv)}
    body = {name: value for name, value in keys.items() if value is not None}
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    return HttpRequest("POST", f"{job_path(job_id)}/resume", json=body, headers=headers)


def _words(argv: Sequence[str]) -> list[str]:
    return shlex.split(argv) if isinstance(argv, str) else list(map(str, argv))


def lookup(spec: Spec, accept_busy: bool) -> HttpRequest:
    params = {"accept_busy": True} if accept_busy else None
    return HttpRequest("POST", "/recommendations/lookup", params, *_described(spec))


def log_retuning(reasons: Sequence[Reason]) -> None:
    """A new question is expected to be tuned; that an answered one is would come as a surprise."""
    is_new = all(reason.code in _NEW_QUESTION_CODES for reason in reasons)
    logging.getLogger("batchfit").log(
        logging.INFO if is_new else logging.WARNING,
        "batchfit is tuning, since no stored answer holds:%s",
        printable("".join(f"\n  {reason}" for reason in reasons)),
    )


def publication(report: Report) -> HttpRequest:
    return HttpRequest("POST", "/reports", json=report.model_dump(mode="json"))


def listing(path: str, **filters: object) -> HttpRequest:
    for name, value in filters.items():
        for item in value if isinstance(value, list | tuple) else [value]:
            _require_utf8(name, str(item))
    return HttpRequest(
        "GET", path, {name: value for name, value in filters.items() if value is not None}
    )


def comparisons(prices: Prices, purchase_prices: Prices, **filters: object) -> HttpRequest:
    def texts(prices: Prices) -> list[str]:
        return [f"{name}={price}" for name, price in (prices or {}).items()]

    return listing(
        "/comparisons", price=texts(prices), purchase_price=texts(purchase_prices), **filters
    )


def next_page(call: HttpRequest, page: Mapping[str, Any]) -> HttpRequest | None:
    cursor = page.get("next_cursor")
    return (
        None if cursor is None else call._replace(params={**(call.params or {}), "cursor": cursor})
    )


def job_path(job_id: str) -> str:
    _require_utf8("job_id", job_id)
    return f"/jobs/{quote(job_id, safe='') or '-'}"


def _require_utf8(key: str, text: str) -> None:
    if problem := encoding_problem(text):
        raise SpecError([(key, problem)])


def _described(descriptor: Spec) -> tuple[dict[str, Any], dict[str, str]]:
    """A descriptor's body and headers."""
    spec = descriptor._with_folder_marked()
    body = spec.model_dump(mode="json", exclude_unset=True)
    # A file's folder is its root, but means nothing to the service unless files are named.
    if not spec._names_files():
        body.pop("root", None)
    elif "root" not in body:
        _require_utf8("root", folder := str(Path.cwd()))
        # Not as `root`, which a service on another machine would have to refuse.
        return body, {_resources.WORKING_DIRECTORY: quote(folder)}
    return body, {}


def unreachable(url: str, error: Exception) -> Exception:
    fix = "start one with `batchfit serve`, or set BATCHFIT_URL"
    return _errors.ServiceUnreachableError(f"no service answers at {url} ({error!r}); {fix}")


def refusal(url: str, response: httpx2.Response) -> Exception:
    problem, status = {}, response.status_code
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        with contextlib.suppress(ValueError, TypeError):
            problem = dict(response.json())
    detail = problem.get("detail") or f"{url} answered {status}; is it a batchfit service?"
    if status == 401:
        detail = f"{url} did not accept the token; pass token= or set BATCHFIT_TOKEN"
    keys = [(item.get("key", ""), item.get("message", "")) for item in _objects(problem, "errors")]
    reasons = [read(Reason, item) for item in _objects(problem, "reasons")]
    return _ERRORS.get(status, _errors.ApiError)(
        status, problem.get("code", "http_error"), detail, keys, reasons
    )


def _objects(problem: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    return [item for item in problem.get(key) or [] if isinstance(item, dict)]


def pause(failures: int, response: httpx2.Response | None = None) -> float:
    """The seconds before the next try. The jitter keeps many clients from returning at once."""
    if response is not None:
        with contextlib.suppress(KeyError, ValueError):
            return min(max(int(response.headers["retry-after"]), 0), _LONGEST_RETRY_AFTER)
    longest = min(_FIRST_PAUSE * 2.0 ** min(failures, 10), _LONGEST_PAUSE)
    return longest * random.SystemRandom().uniform(0.75, 1)


class JobState:
    """A job on the service, as it was when last loaded."""

    def __init__(self, data: object) -> None:
        self._state = read(_resources.Job, data)
        self._path = job_path(self.id)
        self._argv: Sequence[str] = ()
        self._on_progress: Callable[[str], None] | None = None

    def _given(self, argv: Sequence[str]) -> Self:
        """The service masks a script's secrets. The caller who supplied them gets them back."""
        self._argv = _words(argv)
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, status={self.status!r})"

    @property
    def id(self) -> str:
        return self._state.id

    @property
    def status(self) -> str:
        return self._state.status

    @property
    def spec(self) -> Spec:
        return self._state.spec._masked(self._argv) if self._argv else self._state.spec

    @property
    def report(self) -> Report | None:
        report = self._state.report
        return report._with_secrets(self._argv) if report and self._argv else report

    @property
    def recommendation(self) -> Recommendation | None:
        return self._state.recommendation and self._state.recommendation._with_secrets(self._argv)

    @property
    def detail(self) -> str | None:
        """Why a queued job cannot start, if no node has its device."""
        return self._state.detail

    @property
    def progress(self) -> str | None:
        """What a running job is doing, and about how long it has left."""
        return self._state.progress
