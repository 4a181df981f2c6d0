"""Starts a script in a new probe, and words its failures."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar, cast

from batchfit._process.session import ProbeSession
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import Flag, Launch, wants_mirror
from batchfit_probe.serving.script_session import ScriptSession

_KEPT_CHARACTERS, _SHOWN_LINES = 8000, 12
_SHOWS_OUTPUT = (None, "no_steps")

_P = ParamSpec("_P")
_R = TypeVar("_R")


class ScriptRuns:
    """Each start gets an empty folder for its writes, so each begins from the same state."""

    def __init__(self, session: ProbeSession, set_cap: Callable[[], None]) -> None:
        self._session, self._set_cap = session, set_cap
        self._output = ""
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._downloads = _folder()
        self._sink, session.launcher.on_output = session.launcher.on_output, self._hear

    def start(self, launch: Launch, fresh: bool = False) -> list[Flag]:
        # The probe that opened the device has run nothing yet.
        if self._scratch or fresh or not self._session.is_running:
            self._stop()
            self._session.start(fresh)
        self._scratch, self._output = _folder(), ""
        self._set_cap()
        launch = replace(launch, scratch=self._scratch.name, downloads=self._downloads.name)
        return self.call(ScriptSession.start, replace(launch, wants_mirror=wants_mirror()))

    def close(self) -> None:
        self._stop()
        self._downloads.cleanup()

    def _stop(self) -> None:
        self._session.close()
        if self._scratch:
            self._scratch.cleanup()
            self._scratch = None

    def call(
        self, op: Callable[Concatenate[ScriptSession, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        """A script often says what is wrong before it fails, so a failure shows its output."""
        try:
            return self._session.call(cast("Callable[..., _R]", op), *args, **keys)
        except Failure as failure:
            if failure.status in ("error", "crashed") and failure.code in _SHOWS_OUTPUT:
                failure.traceback = f"{self.last_lines()}\n\n{failure.traceback or ''}".strip()
            raise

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


def _folder() -> tempfile.TemporaryDirectory[str]:
    # The guard compares real paths, and macOS's temporary folder lies behind a link.
    parent = Path(tempfile.gettempdir()).resolve()
    # A short name, since a socket's path inside it may have only about 100 characters.
    return tempfile.TemporaryDirectory(prefix="bf-", dir=parent, ignore_cleanup_errors=True)
