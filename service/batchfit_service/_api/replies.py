"""Sends resources as they are. FastAPI would validate them again, and so refuse a stored one that
a later version wrote."""

from collections.abc import Mapping

from fastapi import Response
from pydantic import BaseModel

from batchfit._reports.resources import Page


def reply(
    resource: BaseModel, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    if isinstance(resource, Page) and resource._total is not None:
        headers = {"X-Total-Count": str(resource._total)}
    return Response(resource.model_dump_json(), status, headers, "application/json")
