"""A library's training loop, which runs for as long as it has batches and is paused in between."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

from batchfit_probe.backends.pytorch.devices import TorchDevice
from batchfit_probe.backends.pytorch.paused.thread import LoopThread
from batchfit_probe.backends.pytorch.watching.watcher import TorchWatcher
from batchfit_probe.loops.events import Event
from batchfit_probe.loops.watcher import Listener
from batchfit_probe.protocol.messages import Failure, refusal

# `record` takes the events of the loop on that thread.
_THREAD = threading.local()
# The hooks stay in PyTorch, so all loops of a process share one.
_watcher: TorchWatcher | None = None


class _Stopped(BaseException):
    """Ends the loop from inside its pause."""


class PausedLoop:
    """One loop at a time, on one thread. `wait`, `peek` and `next_batch` are the loop's to call."""

    def __init__(
        self, device: TorchDevice, record: Callable[[Event], None], between: Callable[[], None]
    ) -> None:
        """`record` gets the watcher's events, and `between` is called before each batch."""
        self.is_running = False
        # How many batches this run of the loop has taken.
        self.taken = 0
        self.thread = LoopThread(computes_on_cpu=device.torch_type == "cpu")
        self._between = between
        self._given: Iterator[Any] = iter(())
        self._ready: deque[Any] = deque()
        _watch(device)
        self.thread.call(partial(setattr, _THREAD, "record", record))

    def start(self, run: Callable[[], object]) -> None:
        """Runs a loop's set-up, up to its first batch."""
        self.stop()
        self.is_running, self.taken = True, 0
        self.thread.call(partial(self._run, run))

    def feed(self, batches: Iterable[Any]) -> None:
        """Returns once the loop has finished with all of them."""
        self._given = iter(batches)
        self.thread.resume()

    def stop(self) -> None:
        """Without the hooks for the end of a run, which often save or evaluate."""
        if self.is_running:
            self.is_running = False
            self.thread.resume()

    def close(self) -> None:
        self.stop()
        self.thread.close()

    def wait(self) -> None:
        """Pauses until there is a batch."""
        self._between()
        while not self.peek(1):
            self.thread.pause()
            if not self.is_running:
                raise _Stopped

    def peek(self, count: int) -> list[Any]:
        """Those of the next `count` batches that have been given."""
        self._ready.extend(itertools.islice(self._given, max(0, count - len(self._ready))))
        return list(itertools.islice(self._ready, count))

    def next_batch(self) -> Any:
        self.wait()
        self.taken += 1
        return self._ready.popleft()

    def _run(self, run: Callable[[], object]) -> None:
        try:
            run()
        except _Stopped:
            return
        finally:
            self.is_running, self._given = False, iter(())
            self._ready.clear()
        fix = "Check that none of your hooks or callbacks ends it."
        raise refusal("bad_model", f"the trainer's loop ended after {self.taken} batches. {fix}")


def _watch(device: TorchDevice) -> None:
    global _watcher
    if _watcher is None:
        _watcher = TorchWatcher(device, Listener(_record, lambda error: None, _fail))
        _watcher.watch_training()


def _record(event: Event) -> None:
    if record := getattr(_THREAD, "record", None):
        record(event)


def _fail(failure: Failure) -> NoReturn:
    raise failure
