"""What a script's exception means for its trial."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from batchfit_probe import launchers
from batchfit_probe.project.advice import for_any_code
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure

_OWN_FRAMES = re.compile(r'(?m)^  File "(.*/batchfit_probe/|<frozen ).*\n(    .*\n)*')


def of_running(run_script: Callable[[], object]) -> Failure | None:
    """None if it comes to its end."""
    try:
        run_script()
    except SystemExit as stop:
        if stop.code in (None, 0):
            return None
        # Hydra and others print an error, and then exit.
        hidden = _failure_of(stop.__context__) if stop.__context__ else None
        if hidden and (hidden.status != "error" or hidden.code):
            return hidden
        how = f"status {stop.code}" if isinstance(stop.code, int) else repr(stop.code)
        return Failure("error", f"the script exited with {how}")
    except BaseException as error:
        return _failure_of(error)
    return None


def lack_of_memory(error: BaseException) -> Failure | None:
    """That ends a script, even if it would have caught it."""
    # Some loops catch an exception for every sample, and classifying one is slow.
    if not isinstance(error, MemoryError | RuntimeError) and "Exhausted" not in repr(type(error)):
        return None
    return failure if (failure := classify(error)).status == "oom" else None


def _failure_of(error: BaseException) -> Failure:
    failure = classify(error)
    failure.traceback = _OWN_FRAMES.sub("", failure.traceback or "")
    if not failure.code and "WORLD_SIZE" not in os.environ and launchers.needs_launcher(str(error)):
        message = f"the script expects a launcher. {launchers.WITH_LAUNCHER}"
        return Failure("error", message, "launcher", failure.traceback)
    if next_step := for_any_code(error):
        failure.message += f"\n\n{next_step}"
    return failure
