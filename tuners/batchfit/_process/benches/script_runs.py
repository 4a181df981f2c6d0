"""Starts a script in a new probe, and words its failures."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from batchfit._process.session import ProbeSession
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import FirstSteps, Launch, Started
from batchfit_probe.serving.loop_session import LoopSession

_KEPT_CHARACTERS, _SHOWN_LINES = 8000, 12
_SHOWS_OUTPUT = (None, "no_steps")
_FOUND_A_FILE = re.compile(r"(?i)FileExistsError|already exists|not empty")

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ScriptRuns:
    """Each start has a probe of its own, and so begins from the user's files as they are."""

    def __init__(self, session: ProbeSession, set_cap: Callable[[], None]) -> None:
        assert session.launcher.protection is not None
        self._session, self._set_cap = session, set_cap
        self._protection = session.launcher.protection
        self._output = ""
        self._launch: Launch | None = None
        self.starts = 0
        # Called before the next start, while the last one still runs.
        self.before_next: Callable[[], None] | None = None
        # The latest start's, once they have been asked for.
        self.first_steps: FirstSteps | None = None
        # The same of any start.
        self.latest_steps: FirstSteps | None = None
        self._sink, session.launcher.on_output = session.launcher.on_output, self._hear

    @property
    def is_running(self) -> bool:
        return self._session.is_running

    def start(self, launch: Launch) -> Started:
        last_use, self.before_next = self.before_next, None
        if last_use:
            last_use()
        # The probe that opened the device has run nothing yet.
        if self._launch or not self._session.is_running:
            self._session.start()
        self._launch, self._output, self.first_steps = launch, "", None
        self.starts += 1
        self._set_cap()
        return self.call(LoopSession.start, launch)

    def call(
        self, op: Callable[Concatenate[LoopSession, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        """A script often says what is wrong before it fails, so a failure shows its output."""
        try:
            result = self._session.call(op, *args, **keys)
            self.first_steps = self.first_steps or (
                result if isinstance(result, FirstSteps) else None
            )
            self.latest_steps = result if isinstance(result, FirstSteps) else self.latest_steps
            return result
        except Failure as failure:
            if failure.status not in ("error", "crashed") or failure.code not in _SHOWS_OUTPUT:
                raise
            # What was kept as a download may have been its output folder.
            is_in_the_way = _FOUND_A_FILE.search(failure.message + self._output)
            if not (self._launch and is_in_the_way and self._protection.kept.forget_downloads()):
                failure.traceback = f"{self.last_lines()}\n\n{failure.traceback or ''}".strip()
                self._protection.explain(failure)
                raise
        self.start(self._launch)
        return self.call(op, *args, **keys)

    def out_of_time(self, cause: str, fix: str) -> Failure:
        """For a script that was still starting."""
        failure = Failure("error", f"{cause}; {fix}", "time_limit", self.last_lines())
        self._protection.explain(failure)
        return failure

    def last_lines(self) -> str:
        # A progress bar redraws its line, and colours it.
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\x08", "", self._output)
        lines = (line.rstrip().rpartition("\r")[2] for line in text.split("\n"))
        shown = [f"  {line[:300]}" for line in lines if line][-_SHOWN_LINES:]
        return "\n".join(["The script's last lines:", *shown]) if shown else ""

    def _hear(self, text: str) -> None:
        self._output = (self._output + text)[-_KEPT_CHARACTERS:]
        if self._sink:
            self._sink(text)
