"""What a change of the training batch does to the training itself."""

from __future__ import annotations

from batchfit._descriptor.kinds import takes
from batchfit._descriptor.spec import Spec
from batchfit._records.recommendation import Recommendation
from batchfit._units import counted
from batchfit_probe.protocol.messages import Note

_LARGE_RAISE = 4


def is_large_raise(before: int, after: int) -> bool:
    return after > _LARGE_RAISE * before


def recipe_change(spec: Spec, best: Recommendation, before: int) -> Note:
    epoch = f" ({counted(best.steps_per_epoch, 'step')} per epoch)" if best.steps_per_epoch else ""
    change = f"Going from batch size {before} to {best.batch_size}{epoch} changes"
    effect = "the training itself"
    if is_large_raise(before, best.batch_size):
        effect = "learning, and can slow it"
    test = "`objective: training_time`"
    if takes(spec._keys(), "dataset.source") and not spec.dataset.source:
        test += " and your data in `dataset.source`"
    effective = before * best.accumulation_steps * spec.world_size
    keep = f"`limits.effective_batch_size: {effective}`"
    return Note(
        "recipe_change",
        f"{change} {effect}. Test it with {test}, or keep your updates with {keep}.",
    )
