"""`compare`: one workload across devices."""

import re
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._jobs import find_job
from batchfit_cli._options import Format, Json, Output, Server, chosen_format, option

if TYPE_CHECKING:
    from batchfit import Comparison


def compare(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL | JOB | FILE...]",
            help="A model or a job on the service, or reports from `tune --json`. By default all.",
        ),
    ] = None,
    price: Annotated[
        list[str] | None, option("DEVICE=PRICE", "Per hour: A100=1.20. Repeatable.")
    ] = None,
    purchase_price: Annotated[
        list[str] | None, option("DEVICE=PRICE", "To buy. Repeatable.")
    ] = None,
    years: Annotated[float, typer.Option(min=0.01, max=100, help="That a purchase runs for.")] = 3,
    server: Server = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Rank a workload's devices by throughput and by cost."""
    from batchfit._analysis.prices import hourly_prices
    from batchfit_cli import _display

    output = chosen_format(output, as_json)
    try:
        prices = hourly_prices(price or [], purchase_price or [], years)
    except ValueError as error:
        raise BatchfitError(str(error)) from None
    first, *others = sources or [""]
    if others or (first and not re.fullmatch(r"[0-9a-f]{6,32}|\w+:.+", first)):
        found = _of_files([first, *others], prices)
    else:
        found = _of_service(first, server, prices)
    if not found:
        _display.print_error("nothing is stored for that; tune it with --server or --publish")
        raise typer.Exit(1)
    _display.print_comparisons(found, output)


def _of_service(subject: str, server: str | None, prices: dict[str, float]) -> "list[Comparison]":
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        if subject and ":" not in subject:
            return list(client.comparisons(job_id=find_job(client, subject).id, prices=prices))
        return list(client.comparisons(model=subject or None, prices=prices))


def _of_files(names: list[str], prices: dict[str, float]) -> "list[Comparison]":
    from batchfit import StoredRecommendation
    from batchfit._reports import comparison
    from batchfit._reports.files import parse_report

    by_workload = defaultdict(list)
    for name in names:
        try:
            report = parse_report(Path(name).read_bytes(), name)
        except OSError as error:
            raise BatchfitError(
                f"{name}: {error.strerror}; name a model, a job or report files"
            ) from None
        for result, _ in StoredRecommendation._all_in(report, name, datetime.now(UTC)):
            by_workload[result.workload_id].append(result)
    return [comparison.compare(results, prices) for results in by_workload.values()]
