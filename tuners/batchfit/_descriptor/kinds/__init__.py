"""The kinds of job. A new kind is a module and a line here; the refusals and the dashboard's form
follow from what it declares."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Kind, Mode
from batchfit._descriptor.kinds.generation import GenerationMode
from batchfit._descriptor.kinds.inference import InferenceMode
from batchfit._descriptor.kinds.learning import LearningKind
from batchfit._descriptor.kinds.options import WithOptions
from batchfit._descriptor.kinds.programs import PROGRAMS
from batchfit._descriptor.kinds.script import Notebook, ScriptWithRate
from batchfit._descriptor.kinds.training import TrainingMode
from batchfit._descriptor.kinds.training_time import StatedTrainingTime, TrainingTimeKind
from batchfit._descriptor.sections import conflict

# A descriptor with several faults is told of the first kind's.
KINDS: tuple[Kind, ...] = (
    WithOptions(),
    *PROGRAMS,
    Notebook(),
    GenerationMode(),
    StatedTrainingTime(),
    TrainingTimeKind(),
    LearningKind(),
    ScriptWithRate(),
    TrainingMode(),
    InferenceMode(),
)


def mode_of(keys: Keys) -> Mode:
    """Inference for a mode of a later version."""
    modes = (kind for kind in KINDS if isinstance(kind, Mode) and kind.holds(keys))
    return next(modes, InferenceMode())


def takes(keys: Keys, key: str) -> bool:
    """Whether the job that has `keys` may have `key` too."""
    own = [kind for kind in KINDS if kind.holds(keys)]
    is_common = all(key not in kind.adds for kind in KINDS)
    is_added = any(key in kind.adds for kind in own)
    return (is_common or is_added) and all(key not in kind.refuses for kind in own)


def check_keys(keys: Keys) -> None:
    """Raises a `conflict` for a key or a value that this job does not take."""
    for kind in KINDS:
        if kind.holds(keys):
            for key, reason in kind.refusals(keys):
                raise conflict(key, reason)
            kind.check(keys)
        else:
            for key, reason in kind.adds.items():
                if key in keys and not takes(keys, key):
                    raise conflict(key, reason)


def declarations() -> list[dict[str, object]]:
    """What the dashboard's form needs to offer only the keys that a job takes."""
    return [
        {"when": kind.when, "adds": list(kind.adds), "refuses": list(kind.refuses)}
        for kind in KINDS
    ]
