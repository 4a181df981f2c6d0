"""Another rank's side: it runs the script, and stays in step with rank 0."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NoReturn

from batchfit_probe import registry
from batchfit_probe.fast_forward.agreeing import Agreement, Decision
from batchfit_probe.fast_forward.run import FastForward
from batchfit_probe.interfaces import Framework
from batchfit_probe.loops.events import Event
from batchfit_probe.loops.losses import Losses
from batchfit_probe.loops.sketching import StepSketch
from batchfit_probe.loops.watcher import Listener, Watcher
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.ranks.board import Board
from batchfit_probe.ranks.messages import Go, Order, Pause
from batchfit_probe.ranks.tally import Tally
from batchfit_probe.scripts import effects, failures
from batchfit_probe.scripts.program import Program
from batchfit_probe.scripts.source import Script

# How long a rank may take to get where rank 0 has paused or ended.
_CATCHING_UP_SECONDS = 3.0


class Follower:
    """The script runs on the main thread, and another thread answers rank 0."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._pid = connection, os.getpid()
        self._sending, self._news = threading.Lock(), threading.Condition()
        self.order: Order = connection.recv()
        self._go: Go = self.order.go
        self._is_paused = self._is_waiting = False
        self._agreement = Agreement(None)
        self._fast_forward: FastForward | None = None
        # A loader's worker would keep the channel open after this process has died.
        os.register_at_fork(after_in_child=connection.close)
        self.guarded(self._prepare)

    def run_script(self) -> NoReturn:
        """As a launcher would start it."""
        self.guarded(lambda: self.program.run(self.order.argv, self._raised))
        self.end()

    def import_script(self) -> None:
        """As multiprocessing would, before it calls one of its functions."""
        self.guarded(lambda: self.program.run(self.order.argv, self._raised, as_child=True))

    def guarded(self, work: Callable[[], object]) -> None:
        if failure := failures.of_running(work):
            self._fail(failure)

    def end(self) -> NoReturn:
        if os.getpid() == self._pid:
            self._send(self._tally.take(has_ended=True))
        sys.stdout.flush()
        os._exit(0)

    def _prepare(self) -> None:
        order, launch = self.order, self.order.launch
        backend = registry.backends()[order.framework]
        framework: Framework = registry.resolve(backend.implementation)()
        framework.device_kinds()[order.device_kind]._index = order.rank
        if not (device := framework.open_device(order.device_kind)):
            raise refusal("device_not_found", f"there is no {order.device_kind} device")
        if order.cap:
            device.set_cap(order.cap)
        listener = Listener(self._record, self._raised, self._fail, lambda: watcher.reseed())
        self._watcher: Watcher = registry.resolve(str(backend.watcher))(device, listener)
        watcher = self._watcher
        watcher.trains = launch.trains
        # Ranks that draw their data at random must not all draw the same.
        seeds = [(seed + order.rank) % 2**32 for seed in launch.seeds]
        watcher.losses = Losses(*seeds) if seeds else None
        watcher.sketch = launch.sketch and StepSketch(launch.sketch)
        self._tally: Tally = Tally(watcher, order.counts)
        self._tally.board = Board(order.plan.trial, order.rank)
        effects.keep_processes_together(self._fail)
        watcher.install()
        watcher.seed(seeds[0] if seeds else random.SystemRandom().getrandbits(32))
        if launch.fast_forward:
            self._fast_forward = FastForward(watcher, launch.fast_forward, self._agreement)
        rewrite = self._fast_forward.rewrite if self._fast_forward else None
        script = Script(order.target, order.root)
        self.program = Program(script, order.plan.place, rewrite, order.plan.is_enforced)
        threading.Thread(target=self._listen, daemon=True).start()

    def _record(self, event: Event) -> None:
        self._watcher.shapes.record(event)
        self._tally.record(event)
        if self._fast_forward:
            self._fast_forward.record(event)
        elif self._must_wait():
            self._wait()

    def _must_wait(self) -> bool:
        if self._is_paused and not self._watcher.trains:
            return True
        return self._tally.count(self._go.counts_updates) >= self._go.limit

    def _wait(self) -> None:
        with self._news:
            self._is_waiting = True
            self._news.notify_all()
            self._news.wait_for(lambda: self._is_paused or not self._must_wait())
            if self._is_paused:
                with self._watcher.holding_workers():
                    self._news.wait_for(lambda: not self._must_wait())
            self._is_waiting = False

    def _listen(self) -> None:
        self._watcher.device._make_current()
        with contextlib.suppress(OSError, EOFError):
            while True:
                message = self._connection.recv()
                if isinstance(message, Decision):
                    self._agreement.hear(message)
                elif isinstance(message, Pause):
                    self._pause(message)
                else:
                    self._go_on(message)
        os._exit(1)

    def _pause(self, pause: Pause) -> None:
        with self._news:
            self._is_paused = True
            self._news.notify_all()
            self._news.wait_for(lambda: self._is_waiting, _CATCHING_UP_SECONDS * pause.is_at_limit)
            self._send(self._tally.take())

    def _go_on(self, go: Go) -> None:
        with self._news:
            self._go, self._is_paused, self._is_waiting = go, False, False
            if losses := self._watcher.losses:
                losses.is_frozen = go.is_frozen
            if go.part_size:
                self._watcher.split_batches(go.part_size)
            self._news.notify_all()

    def _raised(self, error: BaseException) -> None:
        if os.getpid() == self._pid and (failure := failures.lack_of_memory(error)):
            self._fail(failure)

    def _fail(self, failure: Failure) -> NoReturn:
        """It stays, so that the others see no broken connection before they hear of the cause."""
        if os.getpid() != self._pid:
            os._exit(1)
        self._send(failure)
        while True:
            time.sleep(3600)

    def _send(self, message: object) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._connection.send(message)
