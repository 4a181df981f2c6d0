"""What a probe does before it answers, by who owns the loop."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import NoReturn

from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.interfaces import Framework
from batchfit_probe.protocol.job import Job
from batchfit_probe.scripts import program
from batchfit_probe.scripts.source import Script, script_of
from batchfit_probe.serving.device_session import DeviceSession
from batchfit_probe.serving.loop_session import LoopSession
from batchfit_probe.serving.step_session import StepSession

Answer = Callable[[DeviceSession], NoReturn]


class Start:
    """For batchfit's own loop."""

    def before_imports(self) -> None:
        """Set what the framework reads as it is imported."""

    def preload(self) -> None:
        """Make further slow imports, once for all forks."""

    def serve(self, framework: Framework, plan: GuardPlan | None, answer: Answer) -> NoReturn:
        answer(StepSession(framework))


class ScriptStart(Start):
    """For the user's loop."""

    def __init__(self, script: Script, variables: dict[str, str]) -> None:
        self._script, self._variables = script, variables

    def before_imports(self) -> None:
        os.environ.update(self._script.environment() | self._variables)

    def preload(self) -> None:
        program.preload(self._script)

    def serve(self, framework: Framework, plan: GuardPlan | None, answer: Answer) -> NoReturn:
        assert plan is not None
        # A script needs the main thread, for its signal handlers and its loader's workers.
        session = LoopSession(framework, self._script, plan)
        threading.Thread(target=answer, args=(session,), daemon=True).start()
        session.main()


def start_for(job: Job) -> Start:
    script = script_of(job)
    return ScriptStart(script, job.get("variables", {})) if script else Start()
