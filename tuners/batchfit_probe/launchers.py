"""What a launcher's words say, without running it. The tuner reads this too."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePath

TORCHRUN, TORCH_LAUNCH, ACCELERATE = "torchrun", "torch.distributed.launch", "accelerate launch"
_OTHERS = ("deepspeed", "mpirun", "mpiexec", "horovodrun", "srun", "sbatch")
_MODULES = {
    "torch.distributed.run": TORCHRUN,
    TORCH_LAUNCH: TORCH_LAUNCH,
    "accelerate.commands.launch": ACCELERATE,
}
_NEEDS_RANK = re.compile(r"\b(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)\b|init_process_group")

WITH_LAUNCHER = (
    "Give batchfit the whole line, as in `batchfit tune -- torchrun --nproc-per-node 2 train.py "
    "ARGS`; in a descriptor, the words before the script are model.launcher."
)
ONE_MACHINE = (
    "batchfit measures the processes of one machine. Leave the other machines out of the line, and "
    "add --set world_size=N, with the number of all processes, to estimate one rank's memory"
)
NO_DEEPSPEED = (
    "DeepSpeed's steps cannot be watched. Tune the script with DDP in place of ZeRO stages 0 to 2, "
    "or with FSDP in place of stage 3, and take the batch size as a starting point"
)


def launcher_in(words: Sequence[str]) -> str | None:
    """The launcher that a command line starts with."""
    if not words:
        return None
    if (program := PurePath(words[0]).name) in (TORCHRUN, *_OTHERS):
        return program
    if program == "accelerate-launch" or (
        program == "accelerate" and list(words[1:2]) in ([], ["launch"])
    ):
        return ACCELERATE
    return next((_MODULES[word] for word in words[:3] if word in _MODULES), None)


def own_arguments(words: Sequence[str]) -> list[str]:
    """Those that follow the launcher's name."""
    last = (n for n, word in enumerate(words[:3]) if word in _MODULES or (n, word) == (1, "launch"))
    return list(words[next(last, 0) + 1 :])


def value_of(words: Sequence[str], name: str) -> str | None:
    """Of a launcher's flag, in either spelling; empty for a switch, and None if it is absent."""
    found = None
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        flag, equals, value = word.partition("=")
        if flag.replace("_", "-") == name:
            found = value if equals else "" if following.startswith("-") else following
    return found


def why_refused(words: Sequence[str]) -> str | None:
    name = launcher_in(words)
    if name == "deepspeed" or value_of(words, "--use-deepspeed") is not None:
        return NO_DEEPSPEED
    if name not in (TORCHRUN, TORCH_LAUNCH, ACCELERATE):
        return (
            f"batchfit cannot stand in for {name or words[0]!r}; start the script with torchrun or "
            "accelerate launch, on one machine"
        )
    counts = (value_of(words, flag) for flag in ("--nnodes", "--num-machines"))
    if any(count not in (None, "1", "1:1") for count in counts):
        return ONE_MACHINE
    if value_of(words, "--no-python") is not None:
        return "--no-python starts a program that cannot be watched; name its Python script"
    if any(word.endswith(".py") or word in ("-m", "--module") for word in own_arguments(words)):
        return "holds the script; put that in `model.source`, and its arguments in `model.argv`"
    return None


def has_one_thread(words: Sequence[str]) -> bool:
    """Whether it sets OMP_NUM_THREADS to 1, as all do where they start several processes."""
    if launcher_in(words) == ACCELERATE:
        return value_of(words, "--num-processes") != "1" and value_of(words, "--cpu") is None
    return value_of(words, "--nproc-per-node") not in (None, "1")


def needs_launcher(message: str) -> bool:
    return bool(_NEEDS_RANK.search(message))
