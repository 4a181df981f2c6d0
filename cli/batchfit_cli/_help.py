"""Help that groups a command's many flags."""

from typing import Any

from typer.core import TyperCommand

_SECTIONS = {
    "What to compare": "against max-slowdown max-memory-growth",
    "The model and its data": "input classes dataset mode task sequence-length new-tokens "
    "framework interpreter",
    "What to try": "device dtypes options objective baseline learning-rate batch-size compile "
    "runtime sampler",
    "Limits": "memory headroom time min-batch-size max-batch-size multiple-of "
    "effective-batch-size latency-ms",
    "What trials may change": "allow-uploads allow-unprotected-files",
    "Output": "verbose snippet html format json price-per-hour",
}
_REST = "More"


class GroupedCommand(TyperCommand):
    """A command whose flags are listed under headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        headings = {f"--{flag}": name for name, own in _SECTIONS.items() for flag in own.split()}
        sections: dict[str, list[tuple[str, str]]] = {
            name: [] for name in ("Arguments", *_SECTIONS, _REST)
        }
        for parameter in self.get_params(ctx):
            flag = max(parameter.opts, key=len)
            if record := parameter.get_help_record(ctx):
                name = headings.get(flag, _REST) if flag.startswith("-") else "Arguments"
                sections[name].append(record)
        for name, records in sections.items():
            if records:
                with formatter.section(name):
                    formatter.write_dl(records)
