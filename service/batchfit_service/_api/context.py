"""What routes are given: the service's parts, and a request's checked inputs."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Depends, Query, Request
from fastapi.concurrency import run_in_threadpool

from batchfit import Spec, SpecError
from batchfit._descriptor.bounds import MAX_BYTES
from batchfit._descriptor.documents import parse_document
from batchfit._reports.resources import WORKING_DIRECTORY, Job
from batchfit_service._api.problems import ApiError
from batchfit_service._api.trust import admit, as_seen_from
from batchfit_service._metrics import Metrics
from batchfit_service._running.executor import Executor
from batchfit_service._running.scheduler import Scheduler
from batchfit_service._settings import Settings
from batchfit_service._storage.health import Health
from batchfit_service._storage.jobs import Jobs
from batchfit_service._storage.paging import Listing
from batchfit_service._storage.queue import Queue
from batchfit_service._storage.results import Results
from batchfit_service._storage.sign_outs import SignOuts

_LONGEST_USER_AGENT = 200
_Sort = Literal[
    "created",
    "-created",
    "name",
    "-name",
    "model",
    "-model",
    "samples_per_second",
    "-samples_per_second",
]


@dataclass(frozen=True)
class Dependencies:
    """All that a route may use."""

    settings: Settings
    jobs: Jobs
    queue: Queue
    results: Results
    executor: Executor
    scheduler: Scheduler
    metrics: Metrics
    health: Health
    sign_outs: SignOuts


async def _parts(request: Request) -> Dependencies:
    parts: Dependencies = request.app.state.parts
    return parts


Service = Annotated[Dependencies, Depends(_parts)]


async def read_body(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise ApiError(
                413, "too_large", f"this request's body may hold {limit // 1024:,} KiB at most"
            )
    return bytes(body)


def takes(schema: str, *media_types: str) -> dict[str, Any]:
    """For the OpenAPI document of a route that reads its body itself."""
    content = {
        kind: {"schema": {"$ref": f"#/components/schemas/{schema}"}}
        for kind in ("application/json", *media_types)
    }
    return {"requestBody": {"required": True, "content": content}}


async def _descriptor(request: Request, service: Service) -> Spec:
    """Read like a descriptor file, so that both have the same bounds and the same errors."""
    body, kind = await read_body(request, MAX_BYTES), request.headers.get("content-type", "")
    suffix = next((f".{name}" for name in ("yaml", "toml") if name in kind), ".json")
    if suffix == ".json" and re.match(rb"\s*(#|---|\w+:\s)", body):
        fix = "send it with `Content-Type: application/yaml`, and from curl with --data-binary"
        raise SpecError([("", f"this looks like YAML, not JSON; {fix}")])
    folder, allowed = unquote(request.headers.get(WORKING_DIRECTORY, "")), service.settings.allowed

    def read() -> Spec:
        try:
            document = parse_document(body, suffix)
        except SpecError as error:
            if suffix != ".yaml" or b"\n" in body:
                raise
            fix = "it came as one line; from curl, use --data-binary, as -d joins a file's lines"
            raise SpecError([("", f"{error}; {fix}")]) from None
        return admit(as_seen_from(Spec.load(document), folder, allowed), allowed)

    return await run_in_threadpool(read)


def existing_job(job_id: str, service: Service) -> Job:
    if (job := service.jobs.get(job_id)) is None:
        raise ApiError(404, "not_found", f"there is no job {job_id[:64]!r}")
    return job


async def _listing(
    search: Annotated[
        str | None,
        Query(max_length=200, description="Words in the name, model or device, or an id."),
    ] = None,
    sort: _Sort = "-created",
    cursor: Annotated[str | None, Query(description="A page's `next_cursor`.")] = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    offset: Annotated[int, Query(ge=0, lt=2**31, description="How many to pass over first.")] = 0,
    count: Annotated[bool, Query(description="Send the total as `X-Total-Count`.")] = False,
) -> Listing:
    return Listing(search, sort, cursor, limit, count, offset)


async def _user_agent(request: Request) -> str | None:
    """It is stored with a job, as `submitted_by`. No reply depends on it."""
    return request.headers.get("user-agent", "")[:_LONGEST_USER_AGENT] or None


UserAgent = Annotated[str | None, Depends(_user_agent)]
Descriptor = Annotated[Spec, Depends(_descriptor)]
ExistingJob = Annotated[Job, Depends(existing_job)]
Paging = Annotated[Listing, Depends(_listing)]
Mode = Literal["train", "infer", "generate"]
