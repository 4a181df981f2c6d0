"""Tells by their names what a script's flags and constants are for."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Protocol, TypeVar

_BATCH = re.compile(
    r"(^|_)((mini|micro)?_?batch_?(size|sz)|m?bsz?|m?b_?(size|sz))(_|$)|(^|_)(mini)?batch$|^b$"
)
_EVALUATION = {"eval", "evaluation", "test", "testing", "val", "valid", "validation", "dev"}
_EVALUATION |= {"predict", "prediction", "infer", "inference", "sample", "sampling", "gen"}
# Not the size of one step's batch, unless nothing else is.
_DERIVED = {"total", "global", "effective", "max", "min", "nominal", "base", "ref", "target"}
_NO_SIZE = {"num", "n", "log", "every", "per", "start", "limit", "print", "save"}
# A batch may follow these, as it does the length of a rollout, but they belong to the method.
_NO_BATCH = re.compile(
    r"(^|_)(steps?|iters?|iterations?|epochs?|envs|seed|len|length|dim|hidden|width|height|"
    r"embd|embed|embedding|classes|features|channels|filters|units)(_|$)"
)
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


class Named(Protocol):
    """A flag, or any other place that holds a value."""

    @property
    def meaning(self) -> str: ...

    @property
    def value(self) -> bool | int | float | str | None: ...

    @property
    def takes_integer(self) -> bool: ...


_N = TypeVar("_N", bound=Named)


def _snake(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")


def _words(named: Named) -> set[str]:
    return set(_snake(named.meaning).split("_"))


def own_name(named: Named) -> str:
    """In snake case, and without the sections that it lies in."""
    return _snake(named.meaning.rpartition(".")[2])


def count_of(named: Named) -> int | None:
    """Its value, if that is a whole number above zero."""
    return named.value if type(named.value) is int and named.value > 0 else None


def is_for_others(named: Named, trains: bool) -> bool:
    """Whether it is named for other steps than those that are timed."""
    words, training = _words(named), {"train", "training"}
    return bool(words & _EVALUATION and not words & training if trains else words & training)


def batch_like(places: Iterable[_N]) -> list[_N]:
    """Every one that names the size of some batch."""
    named = (p for p in places if p.takes_integer and _BATCH.search(_snake(p.meaning)))
    return [p for p in named if not (_snake(p.meaning).endswith("batch") and _words(p) & _NO_SIZE)]


def names_batch(name: str) -> bool:
    return bool(_BATCH.search(_snake(name))) and _snake(name).split("_")[-1] not in ("b", "batch")


def names_no_batch(named: Named) -> bool:
    return bool(_NO_BATCH.search(own_name(named)))


def batch_candidates(places: Iterable[_N], trains: bool) -> list[_N]:
    """Those that may set the batch of the steps that are timed, by the likeliest kind of name."""
    found = [place for place in batch_like(places) if not is_for_others(place, trains)]
    found = [place for place in found if _snake(place.meaning) != "b"] or found
    found = [place for place in found if not _words(place) & _DERIVED] or found
    return [place for place in found if place.value is not None] or found


def accumulation_candidates(places: Iterable[_N]) -> list[_N]:
    named = (p for p in places if p.takes_integer and _ACCUMULATION.search(own_name(p)))
    return [place for place in named if not _words(place) & _EVALUATION]


def rate_candidates(places: Iterable[_N]) -> list[_N]:
    rates = (p for p in places if type(p.value) in (int, float) and float(p.value or 0) > 0)
    return [place for place in rates if _RATE.fullmatch(own_name(place))]


def names_total_steps(named: Named) -> bool:
    return bool(_TOTAL.fullmatch(own_name(named)))


def names_schedule(named: Named, in_steps: bool) -> bool:
    """`in_steps` asks that the name also says so, as `warmup_steps` does."""
    name = own_name(named)
    says_steps = re.search(rf"(^|_){_STEPS}(_|$)", name)
    return bool(_SCHEDULE.search(name) and "epoch" not in name and (says_steps or not in_steps))


def names_interval(named: Named) -> bool:
    """Of evaluating or saving. Others, such as a critic's, belong to the method."""
    return bool(_INTERVAL.search(name := _snake(named.meaning))) and "epoch" not in name


def lengths(places: Iterable[_N]) -> list[_N]:
    """Those that say how long the script runs."""
    return [place for place in places if count_of(place) and _LENGTH.search(own_name(place))]


def lengths_in_epochs(places: Iterable[_N]) -> list[_N]:
    return [place for place in lengths(places) if "epoch" in own_name(place)]
