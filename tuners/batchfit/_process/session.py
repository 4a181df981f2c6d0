"""The probe that is running now."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, TypeVar

from batchfit._process.launcher import Launcher
from batchfit._process.probe import Probe, Watch
from batchfit._process.rank_watchdog import RankWatchdog
from batchfit._process.watchdog import Watchdog
from batchfit_probe.protocol.messages import KILLED, Failure, Note, Opened
from batchfit_probe.serving.device_session import DeviceSession

_P = ParamSpec("_P")
_R = TypeVar("_R")
_Session = TypeVar("_Session", bound=DeviceSession)


class ProbeSession:
    """One probe at a time on a kind of device, with its memory cap. Any failure ends the probe."""

    opened: Opened
    watchdog: Watchdog
    # What the latest probe took to open the device, where its framework was already imported.
    opening_seconds = 0.0

    def __init__(self, launcher: Launcher, kind: str, *watches: Watch) -> None:
        """`watches` are called while any operation runs."""
        self.launcher = launcher
        self.notes: list[Note] = []
        # Those that the next probe starts with.
        self.options: dict[str, bool | int] = {}
        self._kind = kind
        self._watches = list(watches)
        self._probe: Probe | None = None
        self._cap: int | None = None

    @property
    def is_running(self) -> bool:
        return self._probe is not None

    def start(self, fresh: bool = False) -> None:
        """A `fresh` probe is not forked."""
        is_first_fork = self.launcher.forks and not (fresh or self.launcher.has_forked)
        try:
            self._start(fresh)
        except Failure as failure:
            if not is_first_fork or failure.code or failure.status in (KILLED, "timeout"):
                raise
            # An import may have started the GPU's runtime, which no fork can then use.
            # transformers does with torch 2.6.
            self.launcher.stop_forking()
            self._start(fresh)

    def _start(self, fresh: bool) -> None:
        self.close()
        self._probe = self.launcher.fresh() if fresh else self.launcher.quick(self._watch)
        self._probe.notes, self._cap = self.notes, None
        start, pid, protection = time.monotonic(), self._probe.pid, self.launcher.protection
        self.watchdog = RankWatchdog(pid, protection.plan.trial) if protection else Watchdog(pid)
        if protection:
            self._probe.enter(protection)
        self.opened = self.call(DeviceSession.open, self._kind, self.options)
        self.opening_seconds = time.monotonic() - start

    def set_cap(self, size: int) -> None:
        if size != self._cap:
            self.call(DeviceSession.cap, size)
            self._cap = size
            self.watchdog.cap = size if self.opened.device.shares_host_memory else None

    def call(
        self, op: Callable[Concatenate[_Session, _P], _R], /, *args: _P.args, **keys: _P.kwargs
    ) -> _R:
        assert self._probe is not None
        try:
            self._watch()
            self.watchdog.begin_call()
            with self.watching(self.watchdog.check):
                return self._probe.call(self._watch, op, *args, **keys)
        except BaseException as error:
            if isinstance(error, Failure) and self.launcher.protection:
                self.launcher.protection.explain(error)
            # Whatever went wrong may have poisoned the process.
            self.close()
            raise

    @contextlib.contextmanager
    def watching(self, watch: Watch) -> Iterator[None]:
        self._watches.append(watch)
        try:
            yield
        finally:
            self._watches.pop()

    def freeze(self) -> None:
        if self._probe:
            self._probe.freeze()

    def close(self) -> None:
        if self._probe:
            self._probe.close()
            self._probe = None

    def _watch(self) -> None:
        for watch in self._watches:
            watch()
