"""`compare`: one workload across devices."""

import os
import shlex
from collections import defaultdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._jobs import find_job, is_job_id
from batchfit_cli._options import Format, Json, Output, Server, chosen_format, option, tell
from batchfit_cli._sources import report_of

if TYPE_CHECKING:
    from batchfit import Comparison


def compare(
    sources: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MODEL | NAME | JOB... | FILE...]",
            help="A model, a job's name, job ids, or reports from `tune --json`. By default all.",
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
    sources = sources or []
    if len(sources) > 1 or (sources and _is_file(sources[0])):
        found = _of_reports(sources, server, prices)
    else:
        found = _of_service("".join(sources), server, prices)
    if not found:
        _display.print_error("nothing is stored for that; tune it with --server or --publish")
        raise typer.Exit(1)
    _display.print_comparisons(found, output, names_jobs=len(sources) > 1)
    if len(sources) > 1 and len(found) > len({(c.model, c.mode) for c in found}):
        pair = shlex.join(sources) if len(sources) == 2 else "BEFORE AFTER"
        tell(
            "\nThe code, data or arguments differ, so each is ranked alone. "
            f"To see what changed, run: batchfit diff {pair}"
        )


def _is_file(source: str) -> bool:
    is_path = source.endswith(".json") or os.path.isfile(source)  # noqa: PTH113
    return is_path or source.startswith(("/", "./", "../"))


def _of_service(subject: str, server: str | None, prices: dict[str, float]) -> "list[Comparison]":
    """A name may look like a model or an id, so it is tried first."""
    from batchfit_client import Client

    with Client(server, retries=1) as client:
        if subject and next(client.recommendations(name=subject), None):
            return list(client.comparisons(name=subject, prices=prices))
        if is_job_id(subject):
            return list(client.comparisons(job_id=find_job(client, subject).id, prices=prices))
        return list(client.comparisons(model=subject or None, prices=prices))


def _of_reports(
    sources: list[str], server: str | None, prices: dict[str, float]
) -> "list[Comparison]":
    """Says which of them are left out."""
    from batchfit import StoredRecommendation
    from batchfit._reports import comparison

    by_workload = defaultdict(list)
    for source in sources:
        report = report_of(source, server)
        for result, _ in StoredRecommendation._all_in(report, source, datetime.now(UTC)):
            by_workload[result.workload_id].append(result)
    found = [comparison.compare(results, prices) for results in by_workload.values()]
    answered = {result.job_id for results in by_workload.values() for result in results}
    ranked = {row.result.job_id for own in found for row in own.rows}
    for source in sources:
        if source not in ranked:
            beaten = "another has a better result on its device; `batchfit diff` compares the two"
            tell(f"{source} is left out: {beaten if source in answered else 'it has no answer'}.")
    return found
