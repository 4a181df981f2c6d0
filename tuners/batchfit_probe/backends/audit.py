"""Judges a trial's first steps: one that leaves work out would flatter every figure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from batchfit_probe.protocol import notes
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Note, refusal

_IF_MEANT = "If it is meant, set `model.allow_unused: true`."
_NAMES_SHOWN = 4
# A catalogue's models skip layers at random, and keep weights for other tasks.
_USUAL_IN_A_CATALOGUE = 0.1


class Weight(NamedTuple):
    """A trainable tensor, and what the first steps did with it."""

    name: str
    size: int
    has_gradient: bool
    is_updated: bool


def is_mostly_unused(weights: Sequence[Weight]) -> bool:
    return _share(_unused(weights), weights) > 0.5


def judge_training(job: Job, weights: Sequence[Weight], has_stepped: bool, fix: str) -> None:
    """Refuses a step that trains little, and warns of one that leaves anything out. `fix` says
    how to bring the rest in."""
    if job["model"].get("allow_unused"):
        return
    unused = _unused(weights)
    share = _share(unused, weights)
    finding = f"{_percent(share)} of the trainable parameters got no gradient ({_names(unused)})"
    if share > 0.5:
        raise refusal("mostly_unused", f"{finding}, so this is hardly your step. {fix} {_IF_MEANT}")
    if not has_stepped:
        fix = "Check that the step calls its optimizer's step()."
        raise refusal(
            "mostly_unused", f"no optimizer stepped in the first steps. {fix} {_IF_MEANT}"
        )
    if share > (0 if is_own_model(job) else _USUAL_IN_A_CATALOGUE):
        finding += ". If your step trains them, it needs more time and memory than this one."
        notes.add(Note("unused_parameters", f"{finding} {fix} {_IF_MEANT}"))
    if left := [weight for weight in weights if weight.has_gradient and not weight.is_updated]:
        finding = f"{_percent(_share(left, weights))} of the trainable parameters ({_names(left)})"
        fix = "Add them to `optimizer`, or freeze them, which saves their gradients."
        notes.add(Note("unused_parameters", f"No optimizer updated {finding}. {fix} {_IF_MEANT}"))


def is_own_model(job: Job) -> bool:
    return job["model"]["source"].startswith(("python:", "live:"))


def note_stand_in_loss(job: Job, outputs: str, has_targets: bool) -> None:
    if not is_own_model(job):
        return
    fix = "Name your `loss` function"
    if not has_targets:
        is_synthetic = not (job["dataset"]["source"] or job["dataset"]["batch"])
        fix += ", or set `dataset.classes`" if is_synthetic else ", or add targets to the batch"
    finding = f"No targets fit {outputs}, which was trained against zero; your loss may cost more."
    notes.add(Note("stand_in_loss", f"{finding} {fix}."))


def note_left_out(job: Job, parts: Sequence[str]) -> None:
    if is_own_model(job) and (job["dataset"]["source"] or job["dataset"]["batch"]):
        finding = f"Neither the model nor the loss got {', '.join(parts[:_NAMES_SHOWN])}."
        fix = "If your step uses that, it needs more time and memory; name your `loss` function."
        notes.add(Note("data_left_out", f"{finding} {fix}"))


def note_empty_targets(argument: str) -> None:
    finding = f"The model's `{argument}` argument was left empty, so it may have skipped its loss."
    fix = (
        "Set `dataset.classes` (and `dataset.target_shape`), or pass targets with `dataset.batch`."
    )
    notes.add(Note("targets_unused", f"{finding} {fix}"))


def _unused(weights: Sequence[Weight]) -> list[Weight]:
    """A small batch reaches only a few of a mixture's experts."""
    has_experts = any(weight.has_gradient and "expert" in weight.name for weight in weights)
    return [w for w in weights if not w.has_gradient and not (has_experts and "expert" in w.name)]


def _share(some: Iterable[Weight], weights: Iterable[Weight]) -> float:
    return sum(weight.size for weight in some) / max(1, sum(weight.size for weight in weights))


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "Under 1%"


def _names(weights: Sequence[Weight]) -> str:
    names = [weight.name for weight in sorted(weights, key=lambda weight: -weight.size)]
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
