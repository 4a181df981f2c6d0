"""Times a real run of a script for a few seconds, then ends it. `METER` is `STEP:FILE`.

A step is the first optimizer's `update`, the first model's `forward`, or a batch of `keras`, whose
validation and saving between epochs are left out, as they are from a reported rate.
"""

import json
import os
import signal
import time
from pathlib import Path

import psutil

STEP, _, FILE = os.environ.pop("METER", "").partition(":")
WARM_UP_SECONDS, SECONDS = 1.0, 4.0
_times: list[float] = []
_first: list[object] = []
_left_out = [0.0]


def tick(source: object, *_: object) -> None:
    _first[:] = _first or [source]
    if source is not _first[0]:
        return
    _times.append(time.perf_counter() - _left_out[0])
    if _times[-1] - _times[0] < WARM_UP_SECONDS + SECONDS or len(_times) < 8:
        return
    steady = [moment for moment in _times[2:] if moment - _times[0] > WARM_UP_SECONDS]
    own = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    workers = sum(child.memory_full_info().uss for child in psutil.Process().children())
    rate = (len(steady) - 1) / (steady[-1] - steady[0])
    Path(FILE).write_text(json.dumps([rate, int(own) * 1024 + workers]))
    os.killpg(0, signal.SIGKILL)


if STEP == "update":
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(tick)
elif STEP == "forward":
    import torch

    _forward = torch.nn.Sequential.forward
    torch.nn.Sequential.forward = lambda self, x: (_forward(self, x), tick(self))[0]
elif STEP == "keras":
    from keras.callbacks import CallbackList

    def _begin_epoch(self, *args):
        _begin(self, *args)
        if _times:
            _left_out[0] = time.perf_counter() - _times[-1]

    _begin, CallbackList.on_epoch_begin = CallbackList.on_epoch_begin, _begin_epoch
    _end = CallbackList.on_train_batch_end
    CallbackList.on_train_batch_end = lambda self, *args: (_end(self, *args), tick(self))[0]
