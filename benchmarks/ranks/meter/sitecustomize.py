"""Has each process of a real launch write the time of each update to a file in `RANK_METER`."""

import os
import time
from pathlib import Path

from torch.optim.optimizer import register_optimizer_step_post_hook

_files = {}


def tick(*_):
    if (pid := os.getpid()) not in _files:
        _files[pid] = Path(os.environ["RANK_METER"], str(pid)).open("w", buffering=1)  # noqa: SIM115
    print(time.perf_counter(), file=_files[pid])


register_optimizer_step_post_hook(tick)
