"""Notices a script that would spread over several GPUs, of which a trial shows it one."""

from __future__ import annotations

from batchfit._descriptor.names import MASKS
from batchfit._process.gpus import visible_gpus
from batchfit._process.settings.base import KnownProgram
from batchfit_probe.protocol.messages import DeviceInfo, refusal


def require_one_gpu(
    program: KnownProgram, device: DeviceInfo, own_mask: int | None, is_chosen: bool
) -> None:
    """The printed command names one GPU, which would change such a script's effective batch.
    `own_mask` is how many GPUs the script itself makes visible, and `is_chosen` says whether the
    user has asked for one."""
    if device.kind not in MASKS or (is_chosen and not own_mask) or not (how := _spreader(program)):
        return
    if (count := own_mask or visible_gpus(device.kind)) > 1:
        cause = f"the script would spread one process over {count} GPUs through {how}"
        fix = "name only one in its own mask" if own_mask else f"add --device {device.id}"
        several = "To train on all, start it with torchrun, and give batchfit that line after --"
        raise refusal("launcher", f"{cause}. To train on one GPU, {fix}. {several}")


def _spreader(program: KnownProgram) -> str | None:
    """What takes every GPU that it sees."""
    names = {name.rpartition(".")[2] for name in program.script.used_names()}
    if found := names & {"DataParallel", "MirroredStrategy"}:
        return min(found)
    if "transformers" in program.outline.libraries:
        return "transformers' Trainer"
    return None
