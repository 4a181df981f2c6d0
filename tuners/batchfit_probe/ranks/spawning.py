"""Ranks that a program starts by itself. Its first one runs in the program's own process."""

from __future__ import annotations

import multiprocessing.process
import multiprocessing.spawn
import os
import pickle
import subprocess
import sys
import types
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from batchfit_probe import launchers
from batchfit_probe.hooks import after_import, rebind, wrap
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.ranks.following import Follower
from batchfit_probe.ranks.launching import new_python
from batchfit_probe.ranks.leading import Leader

_JOINS = {"init_process_group", "init_device_mesh"}
_DEEPEST_CALL = 3


class Spawning:
    """Hooks `torch.multiprocessing.spawn`, a `Process` that joins a group, and Lightning's way,
    which is to run the script again with `LOCAL_RANK` set."""

    def __init__(
        self, leader: Leader, gpus: int | None, fail: Callable[[Failure], NoReturn]
    ) -> None:
        self._leader, self._gpus, self._fail, self._pid = leader, gpus, fail, os.getpid()
        # The processes that the program has made for its ranks, the first of which never starts.
        self._made: list[Any] = []
        self._is_starting = False
        wrap(subprocess.Popen, "__init__", self._popen)
        wrap(multiprocessing.spawn, "get_preparation_data", self._without_main)
        wrap(multiprocessing.process.BaseProcess, "start", self._start)
        after_import("torch.multiprocessing.spawn", self._hook_torch)
        after_import("deepspeed", self._hook_deepspeed)

    def _hook_torch(self, module: Any) -> None:
        before = module.start_processes
        wrap(module, "start_processes", self._start_processes)
        rebind("start_processes", before, module.start_processes)

    def _hook_deepspeed(self, module: Any) -> None:
        wrap(module, "initialize", lambda *_, **__: self._refuse(launchers.NO_DEEPSPEED))

    def _start_processes(
        self,
        _: Any,
        fn: Any,
        args: Any = (),
        nprocs: int = 1,
        join: bool = True,
        *__: Any,
        **___: Any,
    ) -> Any:
        processes = [self._spawn(rank, fn, (rank, *args), {}) for rank in range(1, nprocs)]
        fn(0, *args)
        for process in processes:
            process.join()
        ended = types.SimpleNamespace(processes=processes, pids=list, join=lambda *_, **__: True)
        return None if join else ended

    def _start(self, original: Any, process: Any) -> None:
        work = process._target, process._args, process._kwargs
        # A loader's workers are daemons.
        is_other = self._is_starting or process.daemon or os.getpid() != self._pid
        if is_other or not _joins([work[0], *work[1]]):
            original(process)
            return
        if self._made:
            process._popen = self._spawn(len(self._made), *work)._popen
        else:
            process._popen = _InThisProcess(self._run_first)
        self._made.append(process)
        first = self._made[0]
        # Whichever is waited for first, the others need rank 0.
        process.join = lambda *_, **__: (first._popen.wait(), process._popen.wait())

    def _run_first(self) -> None:
        first, self._made = self._made[0], []
        first.run()

    def _spawn(self, rank: int, function: Any, args: Any, keys: Any) -> Any:
        self._require_gpu(rank)
        made = []

        def start(connection: Connection) -> tuple[int, Callable[[], int | None]]:
            work = (_Joining(connection), function, args, keys)
            made.append(
                process := multiprocessing.get_context("spawn").Process(None, _call, None, work)
            )
            process.start()
            return process.pid or 0, lambda: _exit_status(process)

        self._is_starting = True
        try:
            self._leader.add(rank, sys.argv[1:], start)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            cause = f"the script's ranks cannot be started as new processes ({error})"
            self._refuse(f"{cause}; define their function at the top of a file, or use torchrun")
        finally:
            self._is_starting = False
        return made[0]

    def _without_main(self, original: Any, name: str) -> dict[str, Any]:
        """A rank imports the script itself, with the watcher in place."""
        data: dict[str, Any] = original(name)
        return {k: v for k, v in data.items() if not (self._is_starting and "init_main" in k)}

    def _popen(self, original: Any, process: Any, args: Any, *rest: Any, **keys: Any) -> None:
        rank = (keys.get("env") or {}).get("LOCAL_RANK", "0")
        is_python = isinstance(args, list | tuple) and len(args) > 1 and args[0] == sys.executable
        if rank == "0" or not is_python or os.getpid() != self._pid or not self._is_script(args):
            original(process, args, *rest, **keys)
            return
        self._require_gpu(int(rank))

        def start(connection: Connection) -> tuple[int, Callable[[], int]]:
            keys["pass_fds"] = (*keys.get("pass_fds", ()), connection.fileno())
            original(process, new_python(connection), *rest, **keys)
            return process.pid, process.wait

        self._leader.add(int(rank), list(args[3 if args[1] == "-m" else 2 :]), start)

    def _is_script(self, args: Any) -> bool:
        names = {os.path.basename(sys.argv[0]), "-m"}  # noqa: PTH119
        return os.path.basename(args[1]) in names  # noqa: PTH119

    def _require_gpu(self, rank: int) -> None:
        if self._leader.order.launch.launcher:
            self._refuse("the script starts ranks of its own; leave its launcher out")
        if self._gpus is not None and rank >= self._gpus:
            cause = f"the script starts more processes than this job's {self._gpus} GPU(s)"
            self._fail(refusal("device_not_found", f"{cause}; start fewer, or leave --device out"))

    def _refuse(self, message: str) -> NoReturn:
        self._fail(refusal("launcher", message))


class _InThisProcess:
    """Stands for the started process of rank 0, which runs once the program waits for it."""

    def __init__(self, run: Callable[[], None]) -> None:
        self.pid, self._run = os.getpid(), run

    def poll(self) -> int:
        return self.wait()

    def wait(self, timeout: float | None = None) -> int:
        run, self._run = self._run, lambda: None
        run()
        return 0


class _Joining:
    """Unpickled first in the new process, since what follows it needs the script's names."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __reduce__(self) -> tuple[Any, ...]:
        return _join, (self._connection,)


def _exit_status(process: multiprocessing.process.BaseProcess) -> int | None:
    process.join(1)
    return process.exitcode


def _join(connection: Connection) -> Follower:
    follower = Follower(connection)
    follower.import_script()
    return follower


def _call(follower: Follower, function: Any, args: Any, keys: Any) -> NoReturn:
    follower.guarded(lambda: function(*args, **keys))
    follower.end()


def _joins(values: Iterable[object], depth: int = _DEEPEST_CALL) -> bool:
    """Whether one of these is a function that joins a process group, or calls one that does."""
    for function in (value for value in values if isinstance(value, types.FunctionType)):
        names = function.__code__.co_names
        if _JOINS.intersection(names):
            return True
        if depth and _joins(map(function.__globals__.get, names), depth - 1):
            return True
    return False
