"""Makes one rank of a real two-rank start fail, and tells what came of it."""

import contextlib
import time

import psutil

from batchfit._process.clock import JobClock
from batchfit._process.session import ProbeSession
from batchfit_probe.loops.counting import Counting
from batchfit_probe.protocol.messages import KILLED, Failure
from batchfit_probe.ranks import board
from batchfit_probe.scripts.messages import Launch
from batchfit_probe.serving.loop_session import LoopSession

LAUNCHER = ["torchrun", "--nproc-per-node", "2"]
# The faults of projects/ranks/ddp.py, and the status that each must give its trial.
FAULTS = {
    "oom": "oom",
    "error": "error",
    "exit": "crashed",
    "SIGSEGV": "crashed",
    "SIGKILL": KILLED,
    "left": "timeout",
    "hang": "timeout",
    "SIGSTOP": "timeout",
    "spin": "timeout",
}


def inject(launcher, kind, rank, step):
    """The failure, the seconds until it was known, and the processes that outlived it."""
    session = ProbeSession(launcher, "cpu", JobClock(120).check)
    argv, seen = ["--fault", kind, str(rank), str(step)], set()

    def note_ranks():
        with contextlib.suppress(psutil.Error):
            seen.update(psutil.Process(entry.pid) for entry in board.read(trial).values())

    trial = launcher.protection.plan.trial
    session.start()
    start = time.monotonic()
    try:
        with session.watching(note_ranks):
            session.call(LoopSession.start, Launch(argv, True, launcher=LAUNCHER, may_fork=True))
            session.call(LoopSession.first_steps, Counting(), None)
            session.call(LoopSession.run, step)
    except Failure as failure:
        seconds = time.monotonic() - start
        assert len(seen) == 2
        # A killed process takes a moment to give its memory back.
        end = time.monotonic() + 10
        while any(map(_is_alive, seen)) and time.monotonic() < end:
            time.sleep(0.02)
        return failure, seconds, [process for process in seen if _is_alive(process)]
    finally:
        session.close()
    raise AssertionError(f"{kind} on rank {rank} in step {step} went unnoticed")


def _is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
