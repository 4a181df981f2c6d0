"""What to tell the user of a script that shows no place for a setting, or several."""

from __future__ import annotations

import re

from batchfit._process.settings.base import ACCUMULATION, SIZE, KnownProgram, Setting
from batchfit_probe.protocol.messages import Failure, refusal

# What each setting is, and a flag that could hold it.
_WORDS = {
    SIZE: ("the batch size", "--batch-size"),
    ACCUMULATION: ("accumulation, which limits.effective_batch_size needs", "--accumulate"),
}


def ambiguous(name: str, found: list[Setting]) -> Failure:
    listed = ", ".join(f"{setting.where} ({setting.read()})" for setting in found)
    cause, fix = f"several flags may set {_WORDS[name][0]}", f"{found[0].where} '{{{name}}}'"
    return refusal("ambiguous_flag", f"{cause}: {listed}. Name the right one: `-- {fix}`")


def missing(name: str, program: KnownProgram, source: str) -> Failure:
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
