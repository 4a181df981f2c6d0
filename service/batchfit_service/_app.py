"""Puts the service together and runs it."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Callable
from types import FrameType

import uvicorn
from fastapi import FastAPI
from sqlalchemy import Engine
from starlette.staticfiles import StaticFiles

from batchfit import BatchfitError, __version__, _home
from batchfit_service._api import comparing, jobs, pages, results, submitting
from batchfit_service._api.context import Dependencies
from batchfit_service._api.credentials import Credentials
from batchfit_service._api.guard import Guard
from batchfit_service._api.problems import ERROR_RESPONSES, install_handlers
from batchfit_service._api.sign_in import DASHBOARD
from batchfit_service._metrics import Metrics
from batchfit_service._running.executor import Executor, LocalExecutor
from batchfit_service._running.ray_executor import RayExecutor
from batchfit_service._running.scheduler import Scheduler
from batchfit_service._settings import Settings
from batchfit_service._storage.database import open_database
from batchfit_service._storage.health import Health
from batchfit_service._storage.jobs import Jobs
from batchfit_service._storage.queue import Queue
from batchfit_service._storage.results import Results
from batchfit_service._storage.sign_outs import SignOuts

_MIN_TOKEN_LENGTH = 16


def create_app(
    settings: Settings, engine: Engine, executor: Executor, credentials: Credentials
) -> FastAPI:
    stored, queue = Jobs(engine), Queue(engine)
    health, sign_outs = Health(engine), SignOuts(engine)
    metrics = Metrics(stored.count_by_status, health.check)
    scheduler = Scheduler(queue, executor, settings, metrics)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        scheduler.start()
        try:
            yield
        finally:
            scheduler.stop()

    app = FastAPI(
        title="batchfit",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        separate_input_output_schemas=False,
        responses=ERROR_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.parts = Dependencies(
        settings, stored, queue, Results(engine), executor, scheduler, metrics, health, sign_outs
    )
    for router in (submitting.router, jobs.router, results.router, comparing.router, pages.router):
        app.include_router(router)
    app.mount(
        "/static", StaticFiles(directory=DASHBOARD, packages=[("batchfit", "_render/assets")])
    )
    app.add_middleware(
        Guard, credentials, settings.host, settings.allowed_hosts, metrics, sign_outs
    )
    install_handlers(app)
    return app


def serve(settings: Settings, on_ready: Callable[[str, str], None]) -> None:
    """Serve until interrupted. `on_ready` gets the URL and a link that signs a browser in."""
    credentials = Credentials(
        _token("token", "BATCHFIT_TOKEN"), _token("viewer-token", "BATCHFIT_VIEWER_TOKEN")
    )
    with contextlib.ExitStack() as stack:
        engine = stack.enter_context(open_database(settings.database))
        listener = stack.enter_context(_listen(settings.host, settings.port))
        executor = RayExecutor(settings.ray_address) if settings.ray_address else LocalExecutor()
        stack.callback(executor.close)
        app = create_app(settings, engine, executor, credentials)
        local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        url = f"http://{f'[{local}]' if ':' in local else local}:{listener.getsockname()[1]}"
        _home.announce(url)
        stack.callback(_home.withdraw)
        server = _Server(
            uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
        )
        server.stopping = app.state.parts.scheduler.stopping
        # uvicorn raises the signal again when it is done, and a drained service has not failed.
        signal.signal(signal.SIGTERM, server.handle_exit)
        on_ready(url, f"{url}/?token={credentials.link_code()}")
        server.run([listener])


class _Server(uvicorn.Server):
    """Tells the service that it is stopping before it waits for open requests."""

    stopping: threading.Event

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        is_first = not self.should_exit
        super().handle_exit(sig, frame)
        # Ends the event streams, which uvicorn would wait for. A second signal can arrive while the
        # first holds the event's lock, and would wait for it for ever.
        if is_first:
            self.stopping.set()


def _token(file: str, variable: str) -> str:
    try:
        token = os.environ.get(variable, "").strip() or _home.ensure_token(file)
    except OSError as error:
        message = f"{_home.home()} cannot be written ({error.strerror}); set BATCHFIT_HOME"
        raise BatchfitError(message) from None
    if len(token) < _MIN_TOKEN_LENGTH:
        raise BatchfitError(f"{variable} needs {_MIN_TOKEN_LENGTH} characters or more; lengthen it")
    return token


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
