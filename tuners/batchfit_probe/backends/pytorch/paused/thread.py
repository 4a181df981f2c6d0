"""A thread that alternates with its caller, so that a loop can be paused anywhere."""

from __future__ import annotations

import contextvars
import ctypes
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import torch

_Result = TypeVar("_Result")
_M_ARENA_MAX, _OMP_PAUSE_SOFT = -8, 1


class LoopThread:
    """Only one of the two threads runs at any time. A step costs here what it would on the main
    thread."""

    def __init__(self, computes_on_cpu: bool) -> None:
        # None asks the thread to go on from its pause, and ends it if there is none.
        self._requests: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._replies: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._end_own_workers = _gnu_openmp_pause() if computes_on_cpu else None
        self._torch_threads = 0
        _share_the_main_heap()
        run = contextvars.copy_context().run
        self._thread = threading.Thread(target=run, args=(self._serve,), daemon=True)
        self._thread.start()
        if (device := torch.get_default_device()).type != "cpu":
            self.call(lambda: torch.set_default_device(device))

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def call(self, work: Callable[[], _Result]) -> _Result:
        """Runs `work` on the thread, inside its pause if it is in one. Work that pauses gives
        None, and its errors come from `resume`."""
        result: _Result = work() if self.is_current else self._hand_over(work)
        return result

    def resume(self) -> None:
        """Lets the paused work go on until it pauses again, or ends."""
        self._hand_over(None)

    def pause(self) -> None:
        """On the thread: lets the caller go on."""
        self._replies.put((None, None))
        self._serve()

    def close(self) -> None:
        """Once no work is paused."""
        self._requests.put(None)
        self._thread.join()

    def _hand_over(self, request: Callable[[], object] | None) -> Any:
        # Each thread has a count of its own.
        if (count := torch.get_num_threads()) != self._torch_threads:
            self._torch_threads = count
            self.call(partial(_use_threads, count))
        if self._end_own_workers:
            self._end_own_workers(_OMP_PAUSE_SOFT)
        self._requests.put(request)
        result, error = self._replies.get()
        if error is not None:
            raise error
        return result

    def _serve(self) -> None:
        while (work := self._requests.get()) is not None:
            try:
                self._replies.put((work(), None))
            except BaseException as error:  # user code may call sys.exit()
                self._replies.put((None, error))
            del work


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _share_the_main_heap() -> None:
    """glibc would give the thread a heap of its own, which returns memory to the system sooner
    and so pays for more page faults in each step."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "gnu_get_libc_version"):
        libc.mallopt(_M_ARENA_MAX, 1)


def _gnu_openmp_pause() -> Callable[[int], int] | None:
    """What ends the calling thread's OpenMP workers. GNU's library keeps workers for each thread,
    and once there are more than cores, all of them sleep between operations instead of spinning."""
    loaded = ctypes.CDLL(None)
    is_gnu = not hasattr(loaded, "__kmpc_fork_call")
    return getattr(loaded, "omp_pause_resource_all", None) if is_gnu else None
