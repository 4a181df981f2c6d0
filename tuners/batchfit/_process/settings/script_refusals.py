"""What to tell the user of a script that shows no place for a setting, or several."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence

from batchfit._process.settings.base import ACCUMULATION, LEARNING_RATE, SIZE, KnownProgram, Setting
from batchfit._process.settings.no_size import why_no_size
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.scripts.messages import FirstSteps

_SETTINGS_MODULE = re.compile(r"(conf|config|settings|params)\.py$")
_WORDS = {
    SIZE: "the batch size",
    ACCUMULATION: "accumulation, which `limits.effective_batch_size` needs",
    LEARNING_RATE: "the learning rate, which `objective: learning` needs",
}


def ambiguous(name: str, found: Sequence[Setting]) -> Failure:
    lines = (f"  {_line(name, own.reference)}  # {own.where} is {own.value}" for own in found)
    cause = f"{len(found)} places set {_WORDS[name]}. Add the line for the one to tune:"
    return refusal("ambiguous_flag", "\n".join([cause, *lines]))


def missing(
    name: str, program: KnownProgram, tried: Mapping[Setting, str], first: FirstSteps | None = None
) -> Failure:
    """`tried` has what came of changing each place, and `first` are the user's own steps."""
    if first and (cause := why_no_size(program, first, bool(tried))):
        return refusal("no_flag", cause)
    causes = [f"{own.where} {outcome}" for own, outcome in tried.items()]
    # A library on PYTHONPATH brings many modules, which are unlikely to hold it.
    own = {os.path.relpath(file, program.script.root) for file in program.script.files()}
    unusable = (
        (file, why)
        for file, why in program.files.unusable.items()
        if file in own or not file.endswith(".py") or _SETTINGS_MODULE.search(file)
    )
    causes += [f"{file} cannot be changed: {why}" for file, why in unusable]
    found = f" {'; '.join(causes[:8])}." if causes else ""
    fix = (
        f"Keep it in one constant or flag that all of the code uses, or name its place, as in "
        f"`{_line(name, 'FILE:NAME')}`"
    )
    code = "flag_ignored" if any(own.is_argument for own in tried) else "no_flag"
    return refusal(code, f"no place was found that sets {_WORDS[name]}.{found} {fix}")


def only_defines(program: KnownProgram, source: str) -> Failure | None:
    """`source` is the descriptor's name for the script."""
    if program.flags or not (names := program.script.only_defines()):
        return None
    source = source.replace("script:", "python:").replace("-m ", "")
    likely = next((n for n in names if re.search("model|build|net", n)), names[0])
    fix = f"name what builds the model, as in {source}:{likely}"
    return refusal("no_flag", f"it only defines {', '.join(names[:6])}, and runs none; {fix}")


def _line(name: str, reference: str) -> str:
    return f"--set {shlex.quote(f'model.settings.{name}={reference}')}"
