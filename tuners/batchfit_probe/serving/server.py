"""The probe's two ways of running: answering the tuner itself, or forking probes that do."""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import socket
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any, NoReturn, get_args, get_type_hints

from batchfit_probe import registry
from batchfit_probe.devices import process_memory
from batchfit_probe.guard import entering, marks
from batchfit_probe.guard.plan import GuardPlan
from batchfit_probe.interfaces import Framework
from batchfit_probe.protocol import notes
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure, Note, refusal
from batchfit_probe.ranks.launching import follow
from batchfit_probe.serving.device_session import DeviceSession
from batchfit_probe.serving.semaphores import spare_resource_tracker
from batchfit_probe.serving.starting import Start, start_for

# Framework warnings that the user should hear of.
_FALLBACK_WARNING = "will fall back to run on the CPU"


def main() -> NoReturn:
    role, descriptor = sys.argv[1:]
    # User code that parses the command line on import must not see ours.
    del sys.argv[1:]
    faulthandler.enable()
    if role == "rank":
        follow(int(descriptor))
    channel = socket.socket(fileno=int(descriptor))
    channel.set_inheritable(False)
    greeting = _read_message(channel)
    start = start_for(greeting["job"])
    start.before_imports()
    if plan := greeting["guard"] and GuardPlan(**greeting["guard"]):
        entering.before_imports(plan)
        if role != "forker":
            entering.before_threads(plan)
    gc.disable()  # imports leave little to collect, and collecting takes a fifth of their time
    framework = _import(greeting["framework"], greeting["job"])
    if not isinstance(framework, Failure):
        start.preload()
    # Keeps collections between trials quick, and keeps a fork from copying these pages.
    gc.freeze()
    gc.enable()
    if role == "forker":
        _fork_probes(channel, framework, start, plan)
    _be_probe(channel, framework, start, is_guarded=bool(plan))


def _read_message(channel: socket.socket) -> Any:
    """Unbuffered, so that what follows it stays in the channel."""
    with channel.makefile("rb", 0) as lines:
        return json.loads(lines.readline() or os._exit(0))


def _import(name: str, job: Job) -> Framework | Failure:
    name = [*registry.installed(), "torch"][0] if name == "auto" else name
    backend = registry.backends()[name]
    catalogue = job and registry.catalogues().get(job["model"]["source"].partition(":")[0])
    try:
        framework: Framework = registry.resolve(backend.implementation)()
        framework.preload(job)
        for module in catalogue.preload if catalogue else ():
            with contextlib.suppress(ModuleNotFoundError):  # reported when it is needed
                importlib.import_module(module)
        for module in job.get("preload", ()):
            with contextlib.suppress(Exception):  # the model's own import will meet it again
                importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and name not in registry.installed():
            return classify(registry.missing_extra(error, backend.extra))
        if isinstance(error, Failure):
            return error
        return refusal("broken_framework", f"{name} cannot be imported: {classify(error).message}")
    return framework


def _fork_probes(
    control: socket.socket, framework: Framework | Failure, start: Start, plan: GuardPlan | None
) -> NoReturn:
    """For each channel received, fork a probe and report its id, then its exit status."""
    pages = process_memory.resident_library_pages()
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            channel = socket.socket(fileno=descriptors[0])
            channel.set_inheritable(False)
            if (pid := os.fork()) == 0:
                control.close()
                os.setsid()
                process_memory.touch(pages)
                if plan:
                    entering.before_threads(plan)
                _be_probe(channel, framework, start, is_guarded=bool(plan))
            channel.close()
            control.sendall(b"%d\n" % pid)
            control.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _be_probe(
    channel: socket.socket, framework: Framework | Failure, start: Start, is_guarded: bool
) -> NoReturn:
    # If the kernel must kill something, let it be the probe.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    spare_resource_tracker()
    plan = _enter_guard(channel) if is_guarded else None
    if isinstance(framework, Failure):
        _answer(channel, framework, plan)
    start.serve(framework, plan, lambda session: _answer(channel, session, plan))


def _enter_guard(channel: socket.socket) -> GuardPlan:
    """The tuner sends the plan once the previous probe's files are gone."""
    plan = GuardPlan(**_read_message(channel))
    try:
        # A reply may begin with a space.
        entering.enter(plan, lambda listener: socket.send_fds(channel, [b" "], [listener]))
    except OSError as error:
        message = f"nothing was run, because the {plan.method} file guard failed: {error}"
        _answer(channel, refusal("files_unprotected", message), None)
    return plan


def _answer(
    channel: socket.socket, session: DeviceSession | Failure, plan: GuardPlan | None
) -> NoReturn:
    _note_fallbacks()
    with contextlib.suppress(OSError), channel.makefile("rb") as requests:
        for line in requests:
            request = json.loads(line)
            reply: dict[str, Any]
            try:
                if isinstance(session, Failure):
                    raise session
                reply = {"result": _perform(getattr(session, request["op"]), request["args"])}
            except BaseException as error:  # user code may call sys.exit()
                reply = {"failure": classify(error).as_dict()}
            if plan:
                marks.mark(plan, marks.SETTLED)
            reply["notes"] = notes.take()
            channel.sendall(json.dumps(reply, default=asdict).encode() + b"\n")
    os._exit(0)


def _perform(operation: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """`operation` may also be a dataclass, whose fields are built in the same way."""
    for name, hint in get_type_hints(operation).items():
        for kind in (hint, *get_args(hint)):
            if isinstance(kind, type) and is_dataclass(kind) and arguments.get(name):
                arguments[name] = _perform(kind, arguments[name])
    return operation(**arguments)


def _note_fallbacks() -> None:
    show = warnings.showwarning

    def record(message: Warning | str, *details: Any) -> None:
        if _FALLBACK_WARNING in str(message):
            seen = str(message).partition(_FALLBACK_WARNING)[0].strip()
            advice = "runs on the CPU, with a copy each way. Replace it, or try `device: cpu`."
            notes.add(Note("cpu_fallback", f"{seen} {advice}"))
        show(message, *details)

    warnings.showwarning = record  # type: ignore[assignment]
