"""Finds the one place that holds a setting, or says why there is none."""

from __future__ import annotations

import re

from batchfit._process.settings.base import ACCUMULATION, SIZE, Program, Setting
from batchfit._process.settings.flags import FlagSetting
from batchfit._process.settings.placeholders import Placeholder
from batchfit_probe.protocol.messages import Failure, refusal

# The first kind that finds a setting has it.
KINDS: tuple[type[Setting], ...] = (Placeholder, FlagSetting)
# For a refusal: what the setting is, and a flag that could hold it.
_WORDS = {
    SIZE: ("the batch size", "--batch-size"),
    ACCUMULATION: ("accumulation, which limits.effective_batch_size needs", "--accumulate"),
}


def require(name: str, program: Program, source: str) -> Setting:
    """`source` is the descriptor's name for the script."""
    found: list[Setting] = next(filter(None, (kind.find(name, program) for kind in KINDS)), [])
    if len(found) == 1:
        return found[0]
    if not found:
        raise _missing(name, program, source)
    listed = ", ".join(f"{setting.where} ({setting.read()})" for setting in found)
    cause, fix = f"several flags may set {_WORDS[name][0]}", f"{found[0].where} '{{{name}}}'"
    raise refusal("ambiguous_flag", f"{cause}: {listed}. Name the right one: `-- {fix}`")


def _missing(name: str, program: Program, source: str) -> Failure:
    if not program.flags and (names := program.script.only_defines()):
        source = source.replace("script:", "python:").replace("-m ", "")
        likely = next((n for n in names if re.search("model|build|net", n)), names[0])
        fix = f"name what builds the model, as in {source}:{likely}"
        return refusal("no_flag", f"it only defines {', '.join(names[:6])}, and runs none; {fix}")
    cause = "its parser has none" if program.flags else "it uses no argparse, click or absl"
    if name == SIZE and (place := program.script.batch_size_constant()):
        cause += f", and {place}"
    what, example = _WORDS[name]
    return refusal(
        "no_flag",
        f"the script shows no flag for {what}: {cause}. Give it one, as in "
        f'`add_argument("{example}", type=int, default=N)`. Or, if it reads its arguments '
        f"another way, put {{{name}}} where the number goes, as in `-- '{name}={{{name}}}'`",
    )
