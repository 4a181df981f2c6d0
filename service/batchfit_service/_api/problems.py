"""Errors as RFC 9457 problem JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from batchfit import SpecError
from batchfit._errors import JobError


class ApiError(Exception):
    def __init__(self, status: int, code: str, detail: str) -> None:
        self.status = status
        self.code = code
        self.detail = detail


def problem(
    status: int,
    code: str,
    detail: str,
    errors: Iterable[tuple[str, str]] = (),
    headers: Mapping[str, str] | None = None,
) -> JSONResponse:
    body = {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status}
    body |= {"code": code, "detail": detail}
    if listed := [{"key": key, "message": message} for key, message in errors]:
        body["errors"] = listed
    return JSONResponse(body, status, headers, "application/problem+json")


def install_handlers(app: FastAPI) -> None:
    for kind in (ApiError, SpecError, JobError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _respond)


def _respond(request: Request, error: Exception) -> JSONResponse:
    match error:
        case ApiError():
            return problem(error.status, error.code, error.detail)
        case SpecError():
            return problem(422, "invalid_descriptor", str(error), error.problems)
        case JobError():
            return problem(422 if error.code == "device_not_found" else 503, error.code, str(error))
        case RequestValidationError():
            found = [(str(item["loc"][-1]), item["msg"]) for item in error.errors()]
            return problem(422, "invalid_request", "; ".join(map(": ".join, found)), found)
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return problem(error.status_code, code, error.detail, headers=error.headers)
    return problem(500, "internal_error", "the service failed; its log has the cause")
