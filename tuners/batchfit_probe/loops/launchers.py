"""Programs that run a script in other processes, where its steps cannot be watched."""

from __future__ import annotations

import re
from pathlib import PurePath

_NAMES = ("torchrun", "deepspeed", "mpirun", "mpiexec", "horovodrun", "srun", "sbatch")
_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
_NEEDS_RANK = re.compile(r"\b(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)\b|init_process_group")

ONE_PROCESS = (
    "batchfit measures one process on one device, so name the training script itself: "
    "`batchfit tune train.py --set world_size=N -- ARGS`. If it needs a launcher's variables, put "
    "`RANK=0 LOCAL_RANK=0 WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500` in front. "
    "Then give your launcher the batch size that it finds."
)


def launcher_in(words: list[str]) -> str | None:
    """The launcher that a command line starts with."""
    if not words:
        return None
    if (program := PurePath(words[0]).name) in _NAMES:
        return program
    if program == "accelerate" and words[1:2] in ([], ["launch"]):
        return "accelerate launch"
    return next((word for word in words[:3] if word in _MODULES), None)


def needs_launcher(message: str) -> bool:
    return bool(_NEEDS_RANK.search(message))
