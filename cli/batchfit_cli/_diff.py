"""`check` and `diff`: did a change make a workload slower or larger?"""

import contextlib
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from batchfit import BatchfitError
from batchfit_cli._descriptor_flags import Overrides, with_descriptor_flags
from batchfit_cli._options import Format, Json, Output, Server, chosen_format, option, tell
from batchfit_cli._sources import report_of

if TYPE_CHECKING:
    from batchfit import Diff

_Source = Annotated[str, typer.Argument(help="A report from `tune --json`, or a job's id.")]
_Slowdown = Annotated[str, option("SHARE", "How far throughput may fall: 10%.")]
_Growth = Annotated[str, option("SHARE", "How far memory may grow: 10%.")]
_EXIT_STATUS = {"passed": 0, "regressed": 1, "undecided": 3}
# These steer a search, and a check has none.
_SEARCH_FLAGS = (
    "options objective learning_rate headroom min_batch_size max_batch_size multiple_of latency_ms "
    "sampler price_per_hour"
)


@with_descriptor_flags(without=_SEARCH_FLAGS.split())
def check(
    *,
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE_OR_MODEL", help="A script, a notebook, a descriptor or a model."
        ),
    ],
    against: Annotated[str, option("REF", "The git branch, tag or commit to compare with.")],
    max_slowdown: _Slowdown = "10%",
    max_memory_growth: _Growth = "10%",
    overrides: Overrides,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Measure a git revision and your working tree in alternation.

    \b
      batchfit check --against main train.py -- --data data/

    Each runs at its own settings. Exits with 0 for no regression, 1 for a regression, 2 for bad
    input, and 3 if it could not tell.
    """
    import batchfit

    output = chosen_format(output, as_json)
    limits: Overrides = {"max_slowdown": max_slowdown, "max_memory_growth": max_memory_growth}
    with _undecided_on_a_crash():
        found = batchfit.check(source, against=against, progress=True, **(limits | overrides))
    _finish(found, output)


def diff(
    before: _Source,
    after: _Source,
    max_slowdown: _Slowdown = "10%",
    max_memory_growth: _Growth = "10%",
    server: Server = None,
    output: Output = Format.text,
    as_json: Json = False,
) -> None:
    """Compare two stored reports. Exits as `check` does."""
    import batchfit

    output = chosen_format(output, as_json)
    with _undecided_on_a_crash():
        found = batchfit.diff(
            report_of(before, server),
            report_of(after, server),
            max_slowdown=max_slowdown,
            max_memory_growth=max_memory_growth,
        )
    _finish(found, output)


@contextlib.contextmanager
def _undecided_on_a_crash() -> Iterator[None]:
    """Python would exit with 1, which here means a regression."""
    try:
        yield
    except BatchfitError:
        raise
    except Exception as error:
        if not isinstance(error, OSError):
            traceback.print_exc()
        tell(f"Could not tell: {error}")
        raise typer.Exit(_EXIT_STATUS["undecided"]) from None


def _finish(found: "Diff", output: Format) -> None:
    from batchfit_cli import _display

    if output == Format.json:
        _display.print_json(found.model_dump(mode="json"))
    elif output == Format.csv:
        rows = [
            (
                c.figure,
                c.device,
                c.before,
                c.after,
                c.change,
                *(c.interval or [None] * 2),
                c.finding,
            )
            for c in found.changes
        ]
        headings = ("figure", "device", "before", "after", "change", "low", "high", "finding")
        _display.print_rows(headings, rows, output)
        if not found.passed:
            tell(found.summary)
    else:
        _display.print_plain(found.to_markdown() if output == Format.markdown else f"{found}\n")
    raise typer.Exit(_EXIT_STATUS[found.verdict])
