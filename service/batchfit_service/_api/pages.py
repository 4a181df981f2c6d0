"""What is served outside the API: the dashboard, health and metrics."""

import prometheus_client
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from batchfit._render.html import asset
from batchfit_service._api import sign_in
from batchfit_service._api.context import Service

router = APIRouter(tags=["service"])


@router.get("/", include_in_schema=False)
def show_dashboard(request: Request) -> Response:
    return HTMLResponse(asset("index.html", sign_in.DASHBOARD).format(role=request.state.role))


@router.get("/docs", include_in_schema=False)
def show_api() -> Response:
    """FastAPI's own page loads scripts from another origin."""
    return RedirectResponse("/#/api")


@router.post("/sign-out", include_in_schema=False)
def sign_out(request: Request) -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(sign_in.cookie_name(request))
    return response


@router.get("/healthz")
def check_health(service: Service) -> dict[str, str]:
    """503 while the database does not answer. It needs no token."""
    service.jobs.ping()
    return {"status": "ok"}


@router.get("/metrics", response_class=Response)
def get_metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    text = prometheus_client.generate_latest(service.metrics.registry)
    return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)
