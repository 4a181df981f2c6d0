"""Errors as RFC 9457 problem JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import Field
from sqlalchemy.exc import InterfaceError, InternalError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from batchfit import SpecError
from batchfit._errors import JobError
from batchfit._reports.resources import Reason, Resource
from batchfit._reports.resuming import ResumeError
from batchfit._secrets.finding import in_text, masked
from batchfit_service._storage.jobs import QueueFullError
from batchfit_service._storage.paging import CursorError

# PostgreSQL's driver calls a read-only database an internal error.
_OUTAGES = (InternalError, OperationalError, InterfaceError, PoolTimeoutError)


class KeyProblem(Resource):
    """What is wrong with one key of a request."""

    key: str
    """Dotted, such as `limits.memory`."""
    message: str
    """The cause and the fix."""


class Problem(Resource):
    """Sent as application/problem+json. docs/reference.md lists the codes."""

    type: str = "about:blank"
    """Always `about:blank`; `code` tells problems apart."""
    title: str
    """The HTTP status's name."""
    status: int
    """The HTTP status."""
    code: str
    """For programs."""
    detail: str
    """For people: the cause and the fix."""
    errors: list[KeyProblem] = Field(default=[])
    """Each key that is at fault."""
    reasons: list[Reason] = Field(default=[])
    """Why a lookup missed, or a job cannot be resumed."""


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    kind: {"model": Problem, "description": "RFC 9457 problem details."} for kind in ("4XX", "5XX")
}


class ApiError(Exception):
    """A refusal, which is sent as a `Problem`."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        key: str | None = None,
        reasons: Iterable[Reason] = (),
    ) -> None:
        # It may quote a command line that was put in the wrong place.
        detail = masked(detail, in_text(detail))
        self.reasons = list(reasons)
        self.errors = [(key, detail)] if key else []
        self.status = status
        self.code = code
        self.detail = f"{key}: {detail}" if key else detail


def problem(
    status: int,
    code: str,
    detail: str,
    errors: Iterable[tuple[str, str]] = (),
    headers: Mapping[str, str] | None = None,
    reasons: Iterable[Reason] = (),
) -> Response:
    listed = [KeyProblem(key=key, message=message) for key, message in errors]
    body = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=code,
        detail=detail,
        errors=listed,
        reasons=list(reasons),
    )
    # ASCII only, since a request's own text can hold what UTF-8 cannot.
    return Response(json.dumps(body.model_dump()), status, headers, "application/problem+json")


def install_handlers(app: FastAPI) -> None:
    own = (ApiError, SpecError, JobError, QueueFullError, CursorError)
    for kind in (
        *own,
        *_OUTAGES,
        ClientDisconnect,
        HTTPException,
        RequestValidationError,
        Exception,
    ):
        app.add_exception_handler(kind, _respond)


def _respond(request: Request, error: Exception) -> Response:
    match error:
        case ApiError():
            return problem(
                error.status, error.code, error.detail, error.errors, None, error.reasons
            )
        case ResumeError():
            return problem(409, "cannot_resume", str(error), reasons=error.reasons)
        case SpecError():
            return problem(422, "invalid_descriptor", str(error), error.problems)
        case JobError(code="cluster_unavailable"):
            return problem(503, error.code, error.message, headers={"Retry-After": "5"})
        case JobError():
            key = {"device_not_found": "device", "bad_interpreter": "interpreter"}.get(
                error.code, "framework"
            )
            return problem(422, error.code, error.message, [(key, error.message)])
        case QueueFullError():
            return problem(429, "queue_full", str(error), headers={"Retry-After": "30"})
        case CursorError() | ClientDisconnect():
            return problem(422, "invalid_request", str(error))
        case InternalError() | OperationalError() | InterfaceError() | PoolTimeoutError():
            # The driver's own words may name hosts and users, and /healthz needs no token.
            words = str(getattr(error, "orig", "")).lower()
            is_disk = "disk" in words or "space" in words
            cause = "cannot write to its disk, which may be full" if is_disk else "does not answer"
            cause = "is read-only" if "readonly" in words.replace("-", "") else cause
            detail = f"the database {cause}; stored jobs are safe, so try again when it is back"
            return problem(503, "database_unavailable", detail, headers={"Retry-After": "2"})
        case RequestValidationError():
            found = [(str(item["loc"][-1]), item["msg"]) for item in error.errors()]
            return problem(422, "invalid_request", "; ".join(map(": ".join, found)), found)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return problem(error.status_code, code, error.detail, headers=error.headers)
    return problem(500, "internal_error", "the service failed; its log has the cause")
