"""What all of a program's loops share while it is fast-forwarded."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from batchfit_probe.fast_forward.agreeing import Agreement
from batchfit_probe.fast_forward.conditions import Amounts, Condition
from batchfit_probe.fast_forward.ledger import Ledger
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.fast_forward.rewriting import Site
from batchfit_probe.loops.events import Epoch
from batchfit_probe.loops.rates import RateTrace
from batchfit_probe.loops.watcher import Watcher


@dataclass
class LoopHistory:
    """What earlier runs of one loop have shown."""

    paces: dict[Condition, float] = field(default_factory=dict)
    plain: Amounts = field(default_factory=dict)
    has_skipped: bool = False
    runs: int = 0
    # Those without a model; minus infinity once one has had a model.
    idle_runs: float = 0
    was_ended: bool = False
    # Bytes an iteration; None until that was looked into.
    growth: float | None = None


@dataclass
class RunState:
    """The counts here are of what has really run."""

    watcher: Watcher
    ledger: Ledger
    rates: RateTrace
    sites: list[Site]
    # Until then, by `time.monotonic`, there is time for epochs that may hold nothing new.
    spare_time_ends: float
    shortens_evaluations: bool
    tries_short_batches: bool
    # Among the ranks of a program that has several.
    agreement: Agreement | None = None

    # Calls of a model and backward passes; of those, the calls that keep a graph.
    activity: int = 0
    graphs: int = 0
    passes: int = 0
    # By the program's own thread.
    fetches: int = 0
    skips: int = 0
    shapes: Hashable = None
    # The loaders' epochs that have given a batch and are not over, by their numbers.
    open_epochs: dict[int, Epoch] = field(default_factory=dict)
    exhausted: set[int] = field(default_factory=set)
    shortened: set[int] = field(default_factory=set)
    read_in_background: set[int] = field(default_factory=set)
    # `passes` when each count first reached its target, which explains a loop that is then left.
    reached: dict[Condition, int] = field(default_factory=dict)

    # The interval that has come round since the last step, and the one that the last save was in.
    due_interval: Condition | None = None
    saving_interval: Condition | None = None

    is_endless: bool = False
    has_stopped_early: bool = False
    has_shortened_evaluation: bool = False
    gathered_bytes: float = 0.0
    unreached: list[str] = field(default_factory=list)
    counts: set[StepCount] = field(default_factory=set)
    # How the loops of training steps ended: `with the data` or `within the data`.
    endings: Counter[str] = field(default_factory=Counter)

    @property
    def has_spare_time(self) -> bool:
        return time.monotonic() < self.spare_time_ends

    def within(self, site: int) -> str:
        """For a message."""
        return f" at {where}" if (where := self.sites[site].where) else ""
