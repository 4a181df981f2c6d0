"""`serve`."""

import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from batchfit import BatchfitError
from batchfit._platform import require_posix
from batchfit_cli._options import option


class Executor(StrEnum):
    """Where jobs run."""

    local = "local"
    ray = "ray"


class LogFormat(StrEnum):
    """How the service's log is written."""

    text = "text"
    json = "json"


def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8470,
    database: Annotated[
        str | None,
        typer.Option(
            metavar="URL", envvar="BATCHFIT_DATABASE", help="sqlite:///FILE or postgresql://..."
        ),
    ] = None,
    allow_code: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Let jobs run code and read data under this folder. Repeatable.",
        ),
    ] = None,
    allowed_host: Annotated[
        list[str] | None, option("NAME", "A name that a proxy reaches it by. Repeatable.")
    ] = None,
    executor: Annotated[Executor, typer.Option(help="Where jobs run.")] = Executor.local,
    ray_address: Annotated[
        str | None, option("ADDRESS", "The cluster's HOST:PORT, or auto.")
    ] = None,
    max_queue: Annotated[int, typer.Option(min=1, help="The most jobs that may wait.")] = 1000,
    device_wait: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long a job waits for a device that is gone."),
    ] = "10m",
    log_format: Annotated[
        LogFormat, typer.Option(help="json prints no sign-in link.")
    ] = LogFormat.text,
) -> None:
    """Migrate the database, then serve the API and the dashboard."""
    require_posix()
    from batchfit import _home
    from batchfit._units import parse_seconds
    from batchfit_service import _app, _logs
    from batchfit_service._settings import Settings

    if ray_address and executor != Executor.ray:
        raise BatchfitError("--ray-address needs --executor ray")
    try:
        wait_seconds = parse_seconds(device_wait)
    except ValueError as error:
        raise BatchfitError(f"--device-wait: {error}") from None
    settings = Settings(
        host=host,
        port=port,
        database=database or str(_home.home() / "batchfit.db"),
        allowed=[folder.resolve() for folder in allow_code or []],
        allowed_hosts=allowed_host or [],
        ray_address=(ray_address or "auto") if executor == Executor.ray else None,
        max_queue=max_queue,
        device_wait=wait_seconds,
    )
    token = "BATCHFIT_TOKEN" if os.environ.get("BATCHFIT_TOKEN") else _home.home() / "token"

    def announce(url: str, link: str) -> None:
        # Collected logs must hold nothing that signs anyone in.
        dashboard = url if log_format == LogFormat.json else link
        print(f"batchfit is serving on {url}; its token is in {token}", flush=True)
        print(f"Open the dashboard: {dashboard}", flush=True)

    _logs.configure_logging(log_format == LogFormat.json)
    _app.serve(settings, announce)
