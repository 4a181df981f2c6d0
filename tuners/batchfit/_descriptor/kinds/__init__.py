"""The kinds of job. A new kind is a module and a line here; the refusals and the dashboard's form
follow from what it declares."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Kind
from batchfit._descriptor.kinds.generation import Generation
from batchfit._descriptor.kinds.learning import Learning
from batchfit._descriptor.kinds.options import WithOptions
from batchfit._descriptor.kinds.programs import PROGRAMS
from batchfit._descriptor.kinds.script import ScriptWithRate
from batchfit._descriptor.kinds.training import Training
from batchfit._descriptor.sections import conflict

# A descriptor with several faults is told of the first kind's.
KINDS: tuple[Kind, ...] = (
    WithOptions(),
    *PROGRAMS,
    Generation(),
    Learning(),
    ScriptWithRate(),
    Training(),
)


def check_keys(keys: Keys) -> None:
    """Raises a `conflict` for a key or a value that this job does not take."""
    own = [kind for kind in KINDS if kind.holds(keys)]
    added = {key for kind in own for key in kind.adds}
    for kind in KINDS:
        for key, reason in kind.refusals(keys) if kind in own else kind.adds.items():
            if key in keys and (kind in own or key not in added):
                raise conflict(key, reason)
        if kind in own:
            kind.check(keys)


def declarations() -> list[dict[str, object]]:
    """What the dashboard's form needs to offer only the keys that a job takes."""
    return [
        {"when": kind.when, "adds": list(kind.adds), "refuses": list(kind.refuses)}
        for kind in KINDS
    ]
