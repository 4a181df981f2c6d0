"""What a change of the training batch does to the training itself."""

from __future__ import annotations

from batchfit._descriptor.kinds import takes
from batchfit._descriptor.spec import Spec
from batchfit._records.recommendation import Recommendation
from batchfit_probe.protocol.messages import Note

_LARGE_RAISE = 4


def is_large_raise(before: int, after: int) -> bool:
    return after > _LARGE_RAISE * before


def recipe_change(spec: Spec, best: Recommendation, before: int) -> Note:
    epoch = f" ({best.steps_per_epoch:,} steps per epoch)" if best.steps_per_epoch else ""
    change = f"Going from batch size {before} to {best.batch_size}{epoch} changes"
    fix = (
        "the training itself. Review the learning rate and schedule, or set "
        "limits.effective_batch_size to keep them."
    )
    if is_large_raise(before, best.batch_size):
        keep, test = _commands(spec, before * best.accumulation_steps * spec.world_size)
        fix = f"learning, and can slow it: test it with {test}, or keep your batch with {keep}."
    return Note("recipe_change", f"{change} {fix}")


def _commands(spec: Spec, effective: int) -> tuple[str, str]:
    lacks_data = takes(spec._keys(), "dataset.source") and not spec.dataset.source
    if any(source.scheme == "live" for source in spec._sources().values()):
        keep = f"limits={{'effective_batch_size': {effective}}}"
        test = "objective='training_time'" + (", dataset=YOUR_DATA" if lacks_data else "")
        return f"`tune(..., {keep})`", f"`tune(..., {test})`"
    test = "--objective training_time" + (" --dataset YOUR_DATA" if lacks_data else "")
    return f"`batchfit tune ... --effective-batch-size {effective}`", f"`batchfit tune ... {test}`"
