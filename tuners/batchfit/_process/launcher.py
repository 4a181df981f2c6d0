"""Starts probes: forked from a process that has imported the framework, or from nothing."""

from __future__ import annotations

import contextlib
import json
import os
import select
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Self, cast

import psutil

import batchfit_probe
from batchfit._errors import JobError
from batchfit._platform import require_posix
from batchfit._process.group import Group
from batchfit._process.output import Output
from batchfit._process.pinning import for_interpreter, probe_environment
from batchfit._process.probe import POLL_SECONDS, Probe, Watch
from batchfit._process.protection.protection import Protection
from batchfit_probe.launchers import has_one_thread
from batchfit_probe.protocol.job import Job

_SCRIPT = str(Path(batchfit_probe.__file__).with_name("launch.py"))
# macOS's system libraries do not survive a fork.
CAN_FORK = sys.platform == "linux"
# For a probe that only lists or tests devices.
NO_JOB = cast(Job, {})


class _Interpreter:
    """A newly started Python that is importing the framework."""

    def __init__(self, launcher: Launcher, role: str) -> None:
        self.channel, theirs = socket.socketpair()
        self.output = Output(launcher.on_output)
        try:
            self.process = subprocess.Popen(
                [launcher.interpreter, _SCRIPT, role, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=self.output.write_end,
                stderr=self.output.write_end,
                env=launcher.environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        except OSError as error:
            self.channel.close()
            message = f"{launcher.interpreter} cannot be started: {error.strerror}"
            raise JobError("bad_interpreter", message) from None
        finally:
            theirs.close()
            os.close(self.output.write_end)
        self.group = Group(self.process.pid)
        guard = launcher.protection and asdict(launcher.protection.plan)
        greeting = {"framework": launcher.framework, "job": launcher.job, "guard": guard}
        with contextlib.suppress(OSError):  # its death is reported by the first call
            self.channel.sendall(json.dumps(greeting).encode() + b"\n")

    def exit_status(self, seconds: float) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(seconds)
        return None

    def as_probe(self) -> Probe:
        return Probe(self.channel, self.group, self.output, self.exit_status)


class _Forker(_Interpreter):
    """One that forks probes and runs none itself."""

    def fork(self, watch: Watch) -> Probe:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self.channel, [b"f"], [theirs.fileno()])
        while (pid := self._read_number(POLL_SECONDS)) is None:
            watch()
        status: int | None = None

        def exit_status(seconds: float) -> int | None:
            nonlocal status
            if status is None:
                try:
                    status = self._read_number(seconds)
                except OSError:
                    status = self.exit_status(seconds)
            return status

        return Probe(ours, Group(pid), self.output, exit_status)

    def _read_number(self, seconds: float) -> int | None:
        poller = select.poll()
        poller.register(self.channel, select.POLLIN)
        if not poller.poll(1000 * seconds):
            return None
        digits = b""
        while (byte := self.channel.recv(1)) != b"\n":
            if not byte:
                raise ConnectionResetError
            digits += byte
        return int(digits)


class Launcher:
    """One probe runs at a time; close it before asking for the next."""

    def __init__(
        self,
        framework: str,
        job: Job,
        device: str | None,
        interpreter: str | None = None,
        on_output: Callable[[str], None] | None = None,
        protection: Protection | None = None,
        gpus: int = 1,
    ) -> None:
        require_posix()
        self.framework, self.job, self.protection = framework, job, protection
        self.environment = probe_environment(os.environ, device, gpus)
        if has_one_thread(job["model"]["launcher"] if job else []):
            self.environment.setdefault("OMP_NUM_THREADS", "1")
        if interpreter:
            self.environment = for_interpreter(self.environment, interpreter)
        self.interpreter = interpreter or sys.executable
        self.on_output = on_output
        self.forks = CAN_FORK
        self._forker: _Forker | None = None
        self._spare: _Interpreter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for interpreter in filter(None, (self._forker, self._spare)):
            interpreter.as_probe().close()
        self._forker = self._spare = None

    @property
    def has_spare(self) -> bool:
        return self._spare is not None

    @property
    def import_seconds(self) -> float:
        """What a fork is spared. In processor time, since a spare probe starts alongside."""
        if self._forker is None:
            return 0.0
        with contextlib.suppress(psutil.Error):
            return float(sum(psutil.Process(self._forker.process.pid).cpu_times()[:2]))
        return 0.0

    @property
    def has_forked(self) -> bool:
        return self._forker is not None

    def stop_forking(self) -> None:
        if self._forker:
            self._forker.as_probe().close()
        self.forks, self._forker = False, None

    def prepare_fresh(self) -> None:
        """Let a fresh probe import its framework now, while nothing is being timed."""
        self._spare = self._spare or _Interpreter(self, "probe")

    def fresh(self) -> Probe:
        spare, self._spare = self._spare, None
        return (spare or _Interpreter(self, "probe")).as_probe()

    def quick(self, watch: Watch) -> Probe:
        """A probe by the fastest route."""
        if self.forks:
            self._forker = self._forker or _Forker(self, "forker")
            try:
                return self._forker.fork(watch)
            except OSError:
                # A fresh probe will either work or die with the reason.
                self.forks = False
        return _Interpreter(self, "probe").as_probe()
