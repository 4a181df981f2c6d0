"""Puts the service together and runs it."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from batchfit import BatchfitError, __version__, _home
from batchfit_service._database import open_database
from batchfit_service._guard import Guard
from batchfit_service._inventory import Inventory
from batchfit_service._problems import install_handlers
from batchfit_service._routes import Service, router
from batchfit_service._scheduler import Scheduler
from batchfit_service._store import Store

_MIN_TOKEN_LENGTH = 16


def create_app(store: Store, token: str, host: str, allowed: Sequence[Path]) -> FastAPI:
    service = Service(store, Scheduler(store, allowed), Inventory(), allowed)

    def find_devices() -> None:
        try:
            service.inventory.of("auto")
        except BatchfitError as error:
            logging.getLogger("batchfit").warning("no job can run: %s", error)
        # Only now, so that no job of ours holds memory while it is being read.
        service.scheduler.wake_all()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.scheduler.end_interrupted_jobs()
        threading.Thread(target=find_devices, daemon=True).start()
        try:
            yield
        finally:
            service.scheduler.stop()

    app = FastAPI(
        title="batchfit",
        version=__version__,
        lifespan=lifespan,
        # FastAPI's own pages load scripts from another origin.
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
    )
    app.state.service = service
    app.include_router(router)
    app.add_api_route("/healthz", _health, name="health")
    app.add_middleware(Guard, token=token, host=host)
    install_handlers(app)
    return app


def _health() -> dict[str, str]:
    return {"status": "ok"}


def serve(
    host: str,
    port: int,
    database: str | None,
    allowed: Sequence[Path],
    on_ready: Callable[[str], None],
) -> None:
    """Serve until interrupted. `on_ready` gets the URL once connections are accepted."""
    try:
        token = os.environ.get("BATCHFIT_TOKEN") or _home.ensure_token()
    except OSError as error:
        message = f"{_home.home()} cannot be written ({error.strerror}); set BATCHFIT_HOME"
        raise BatchfitError(message) from None
    if len(token) < _MIN_TOKEN_LENGTH:
        raise BatchfitError(f"the token needs {_MIN_TOKEN_LENGTH} characters or more; lengthen it")
    with (
        open_database(database or str(_home.home() / "batchfit.db")) as engine,
        _listen(host, port) as listener,
    ):
        app = create_app(Store(engine), token, host, [folder.resolve() for folder in allowed])
        local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{local}]' if ':' in local else local}:{listener.getsockname()[1]}"
        _home.announce(url)
        on_ready(url)
        try:
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=5)
            uvicorn.Server(config).run([listener])
        finally:
            _home.withdraw()


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        message = f"cannot listen on {host}:{port} ({cause}); choose another --host or --port"
        raise BatchfitError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
