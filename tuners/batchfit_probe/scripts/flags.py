"""Tells by their names what a script's flags are for."""

from __future__ import annotations

import re
from collections.abc import Iterable

from batchfit_probe.scripts.messages import Flag

_BATCH = re.compile(r"(^|_)((mini|micro)?_?batch_?(size|sz)|m?bsz?)(_|$)|(^|_)(mini)?batch$|^b$")
_EVALUATION = {"eval", "evaluation", "test", "testing", "val", "valid", "validation", "dev"}
_EVALUATION |= {"predict", "prediction", "infer", "inference", "sample", "sampling", "gen"}
# Not the size of one step's batch, unless nothing else is.
_DERIVED = {"total", "global", "effective", "max", "min", "nominal", "base", "ref", "target"}
_NO_SIZE = {"num", "n", "log", "every", "per", "start", "limit", "print", "save"}
_ACCUMULATION = re.compile(r"accum|grad_acc|^update_freq$")
# A plain `--steps` or `--iters` may count the work within one step, as in diffusion.
_LENGTH = re.compile(
    r"^((num|n|nb|max|total)_?)?(train_)?epochs?$|^max_steps$|train_(steps|iters)$"
)
_RATE = re.compile(r"((base|max|peak|init|initial|optim|optimizer|train)_)?(lr|learning_?rate)0?")
_STEPS = r"(steps?|iters?|iterations?|updates?|batches)"
# How each kind of count of steps is named, by its role in the program's conditions.
_TOTAL = re.compile(rf"((max|total|num|n|nb|train|training)_?)*{_STEPS}(_per_epoch)?")
_SCHEDULE = re.compile(r"warm_?up|decay|anneal|milestone|start|after|until|freeze|t_max")
_INTERVAL = re.compile(r"(^|_)(eval|val|test|sav|checkpoint|ckpt|snapshot|sampl)")


def _snake(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def _words(flag: Flag) -> set[str]:
    return set(_snake(flag.meaning).split("_"))


def names_batch_size(name: str) -> bool:
    return bool(_BATCH.search(snake := _snake(name))) and snake not in ("b", "batch", "minibatch")


def batch_like(flags: Iterable[Flag]) -> list[Flag]:
    """Every flag that names the size of some batch."""
    named = (f for f in flags if f.takes_integer and _BATCH.search(_snake(f.meaning)))
    return [f for f in named if not (_snake(f.meaning).endswith("batch") and _words(f) & _NO_SIZE)]


def batch_candidates(flags: Iterable[Flag], trains: bool) -> list[Flag]:
    """The flags that may set the batch of the steps that are timed."""
    other = _EVALUATION if trains else {"train", "training"}
    found = [flag for flag in batch_like(flags) if not _words(flag) & other]
    found = [flag for flag in found if _snake(flag.meaning) != "b"] or found
    found = [flag for flag in found if not _words(flag) & _DERIVED] or found
    return [flag for flag in found if flag.value is not None] or found


def accumulation_candidates(flags: Iterable[Flag]) -> list[Flag]:
    named = (f for f in flags if f.takes_integer and _ACCUMULATION.search(_snake(f.meaning)))
    return [flag for flag in named if not _words(flag) & _EVALUATION]


def rate_candidates(flags: Iterable[Flag]) -> list[Flag]:
    rates = (flag for flag in flags if isinstance(flag.value, int | float) and flag.value > 0)
    return [flag for flag in rates if _RATE.fullmatch(_snake(flag.meaning))]


def names_total_steps(flag: Flag) -> bool:
    return bool(_TOTAL.fullmatch(_snake(flag.meaning)))


def names_schedule(flag: Flag, in_steps: bool) -> bool:
    """`in_steps` asks that the name also says so, as `warmup_steps` does."""
    name = _snake(flag.meaning)
    says_steps = re.search(rf"(^|_){_STEPS}(_|$)", name)
    return bool(_SCHEDULE.search(name) and "epoch" not in name and (says_steps or not in_steps))


def names_interval(flag: Flag) -> bool:
    """Of evaluating or saving. Others, such as a critic's, belong to the method."""
    return bool(_INTERVAL.search(name := _snake(flag.meaning))) and "epoch" not in name


def length_flags(flags: Iterable[Flag]) -> list[Flag]:
    """Those that say how long the script runs."""
    counts = (flag for flag in flags if isinstance(flag.value, int) and flag.value > 0)
    return [flag for flag in counts if _LENGTH.search(_snake(flag.meaning))]
