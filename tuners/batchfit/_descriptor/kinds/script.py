"""A user's own script."""

from __future__ import annotations

from pathlib import Path

from batchfit._descriptor import script_imports
from batchfit._descriptor.kinds.base import Keys, Kind, ProgramKind
from batchfit._descriptor.kinds.training import UNUSED
from batchfit._descriptor.names import Source
from batchfit._descriptor.scripts import RATE, check_placeholders
from batchfit_probe.scripts import source as script_source

_ITS_OWN = (
    *("model.args", "dataset.inputs", "dataset.classes", "dataset.batch", "dataset.source"),
    *("dataset.args", "dataset.sequence_length", "loss", "optimizer", "compile", "runtime"),
)
_UP_TO_IT = (
    "is up to the script; remove it and use the script's own arguments, or name a model as "
    "python:FILE:NAME"
)


class ScriptKind(ProgramKind):
    """It brings its own data, loss and loop."""

    name = "script"
    when = {"model.source": "^script:"}
    starts_itself = True
    adds = dict.fromkeys(
        ("model.argv", "model.launcher", "model.settings"),
        "is for a script: source only; remove it",
    )
    refuses = {
        **dict.fromkeys(_ITS_OWN, _UP_TO_IT),
        "limits.latency_ms": (
            "cannot be measured inside a script's loop; name the model as python:FILE:FACTORY"
        ),
        "mode=generate": (
            "generate cannot be measured inside a script; name its model as hf:NAME or "
            "python:FILE:FACTORY"
        ),
    }

    def check(self, keys: Keys) -> None:
        check_placeholders(keys)

    def framework(self, source: Source, root: Path) -> str:
        return script_imports.framework_of(script_source.Script(source.target, root))

    def why_not_runnable(self, source: Source, root: Path, framework: str) -> str | None:
        script = script_source.Script(source.target, root)
        return script.why_unreadable() or script_imports.why_not_watched(script, framework)

    def why_not_over_rest(self, source: Source) -> str | None:
        is_python = source.is_module or source.target.endswith((".py", ".ipynb"))
        return None if is_python else "over REST, a script's name must end in .py or .ipynb"


class Notebook(Kind):
    """A script that is run from its cells."""

    name = "notebook"
    when = {"model.source": r"^script:.*\.ipynb$"}
    refuses = {
        "model.argv": "a notebook takes no arguments; remove them",
        "model.launcher": "a launcher cannot start a notebook; name a script",
    }


class ScriptWithRate(Kind):
    """A script whose arguments hold `{learning_rate}`, which the baseline's rate fills."""

    name = "script with a rate"
    when = {**ScriptKind.when, "model.argv": RATE.pattern}
    adds = {"baseline.learning_rate": UNUSED}
