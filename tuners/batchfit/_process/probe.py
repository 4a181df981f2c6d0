"""Our end of one probe."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import re
import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter

from batchfit._process.group import Group
from batchfit._process.output import Output
from batchfit._process.protection.protection import Protection
from batchfit_probe.protocol.failures import silent_failure, status_of
from batchfit_probe.protocol.messages import KILLED, Failure, Note
from batchfit_probe.serving.device_session import DeviceSession

POLL_SECONDS = 0.02
_MAX_REPLY_BYTES = 16 * 2**20

# Called while waiting; raises to give up.
Watch = Callable[[], None]
_P = ParamSpec("_P")
_R = TypeVar("_R")
_Session = TypeVar("_Session", bound=DeviceSession)


class Probe:
    """A typed proxy for the session in another process."""

    def __init__(
        self,
        channel: socket.socket,
        group: Group,
        output: Output,
        exit_status: Callable[[float], int | None],
    ) -> None:
        """`exit_status(seconds)` waits that long for the process to end."""
        self.pid = group.pid
        self.notes: list[Note] = []
        self._channel = channel
        self._group = group
        self._output = output
        self._exit_status = exit_status
        self._kills_before = _kills_for_memory()
        self._protection: Protection | None = None
        self._is_frozen = False

    def enter(self, protection: Protection) -> None:
        """A guarded job's probe waits for this before it takes any call."""
        self._protection = protection
        protection.begin()
        with contextlib.suppress(OSError):  # its death is reported by the first call
            self._channel.sendall(json.dumps(asdict(protection.plan)).encode() + b"\n")

    def call(
        self,
        watch: Watch,
        op: Callable[Concatenate[_Session, _P], _R],
        /,
        *args: _P.args,
        **keys: _P.kwargs,
    ) -> _R:
        """Run one of the session's methods there. After an exception, close the probe."""
        if self._is_frozen:
            self._is_frozen = False
            self._group.send(signal.SIGCONT)
        named = inspect.signature(op).bind(None, *args, **keys).arguments
        del named["self"]
        request = json.dumps({"op": op.__name__, "args": named}, default=asdict)
        try:
            self._channel.sendall(request.encode() + b"\n")
            reply = json.loads(self._read_line(watch))
            self.notes += [Note(**note) for note in reply["notes"]]
            if "failure" in reply:
                raise Failure(**reply["failure"])
            result: _R = _result_type(op).validate_python(reply["result"])
        except (OSError, EOFError):
            raise self._cause_of_death() from None
        except (ValueError, KeyError, TypeError):
            raise Failure("crashed", "the model's code wrote to the probe's channel") from None
        output = self._output.take()
        if self._protection:
            self._protection.observations.read_output(output)
        if failure := silent_failure(output):
            raise failure
        return result

    def freeze(self) -> None:
        """Until its next call, so that its threads and workers cannot read ahead meanwhile."""
        self._is_frozen = True
        self._group.send(signal.SIGSTOP)

    def close(self) -> None:
        self._group.kill()
        self._channel.close()
        # The device's memory is free only once the process is gone.
        self._exit_status(30)
        if self._protection:
            self._protection.end()

    def _read_line(self, watch: Watch) -> bytes:
        line = bytearray()
        poller = select.poll()
        poller.register(self._channel, select.POLLIN)
        while not line.endswith(b"\n"):
            if poller.poll(1000 * POLL_SECONDS):
                chunk, listeners, *_ = socket.recv_fds(self._channel, 2**16, 1)
                if not chunk:
                    raise EOFError
                if listeners and self._protection:
                    self._protection.supervise(listeners[0])
                line += chunk
                if len(line) > _MAX_REPLY_BYTES:
                    raise ValueError
            elif self._exit_status(0) is not None:
                raise EOFError  # its workers may hold the channel open
            else:
                watch()
        return bytes(line)

    def _cause_of_death(self) -> Failure:
        status = self._exit_status(2)
        time.sleep(POLL_SECONDS)  # for its last words to be drained
        output = self._output.take().strip()
        if status == -signal.SIGKILL:
            # Unless the kernel has counted a kill for memory, someone else may have done it.
            kind = "oom" if _kills_for_memory() > self._kills_before else KILLED
            return Failure(kind, "the system killed the probe, most likely for lack of memory")
        how = f"exited with status {status}"
        if status is not None and status < 0:
            how = f"died of signal {-status} ({signal.strsignal(-status)})"
        # Before the traceback that faulthandler adds comes the native library's own message.
        native = output.partition("Fatal Python error")[0].strip().splitlines()
        last_words = f": {native[-1][:300]}" if native else ""
        if status is not None and status >= 0 and not native:
            last_words = (
                "\n\nThe code ended the process itself; find the call of exit, and remove it."
            )
        trace = output.partition("\nExtension modules:")[0][-4000:]
        return Failure(status_of(output) or "crashed", f"the probe {how}{last_words}", None, trace)


@functools.cache
def _result_type(op: Callable[..., object]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(op)["return"])


def _kills_for_memory() -> int:
    with contextlib.suppress(OSError):
        if count := re.search(r"(?m)^oom_kill (\d+)", Path("/proc/vmstat").read_text()):
            return int(count[1])
    return 0
