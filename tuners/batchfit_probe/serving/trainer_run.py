"""Takes a live trainer's own run to its end, with most of its steps skipped."""

from __future__ import annotations

import time
from typing import NoReturn

from batchfit_probe.fast_forward.loaded import rewrite_loaded
from batchfit_probe.fast_forward.messages import OBSTACLES, FastForwardPlan, RunSummary, out_of_time
from batchfit_probe.fast_forward.run import FastForward
from batchfit_probe.interfaces import Device, OwnRun
from batchfit_probe.loops.counting import Counting
from batchfit_probe.loops.events import Backward, Event, Forward
from batchfit_probe.loops.watcher import Listener, Watcher
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure


class _Ended(BaseException):
    """Leaves the run, past the user's own `except` blocks."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def run_to_end(
    own: OwnRun, kind: type[Watcher], device: Device, plan: FastForwardPlan, seconds: float
) -> RunSummary:
    """Only a lack of memory is a failure. The watcher's hooks stay in the process."""
    deadline = time.monotonic() + seconds

    def record(event: Event) -> None:
        fast_forward.record(event)
        if isinstance(event, Forward | Backward) and time.monotonic() > deadline:
            _end(out_of_time(seconds))

    watcher = kind(device, Listener(record, _end_if_out_of_memory, _end))
    watcher.trains = watcher.clock.is_exact = True
    watcher.install()
    fast_forward = FastForward(watcher, plan)
    rewrite_loaded(*own.own_code(), fast_forward.rewrite)
    obstacle = None
    try:
        own.run()
    except (_Ended, Exception, SystemExit) as error:
        obstacle = error.failure if isinstance(error, _Ended) else classify(error)
        if obstacle.status not in OBSTACLES:
            raise obstacle from None
    return fast_forward.summary(Counting(plan.batch_size), obstacle)


def _end_if_out_of_memory(error: BaseException) -> None:
    if (failure := classify(error)).status == "oom":
        _end(failure)


def _end(failure: Failure) -> NoReturn:
    raise _Ended(failure)
