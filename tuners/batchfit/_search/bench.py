"""What the search measures on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from batchfit._records.base import Message
from batchfit._records.option_words import option_words
from batchfit._records.recommendation import Recommendation
from batchfit._records.same_result import TrainingTest
from batchfit._records.trial import Purpose, StopReason, Trial
from batchfit._records.whole_run import WholeRun
from batchfit_probe.options import OPTIONS
from batchfit_probe.protocol.messages import Block, Failure, Feed, WarmUp

_Options = tuple[tuple[str, bool | int], ...]


class Variant(NamedTuple):
    """Everything about a point but its batch size. Each variant has a curve of its own."""

    dtype: str
    options: _Options = ()

    def at(self, batch_size: int) -> Point:
        return Point(batch_size, *self)

    def with_option(self, name: str, value: bool | int) -> Variant:
        return Variant(self.dtype, tuple(sorted({**dict(self.options), name: value}.items())))

    @property
    def plain(self) -> Variant:
        return Variant(self.dtype)

    @property
    def compiles(self) -> bool:
        return any(OPTIONS[name].compiles for name, _ in self.options)

    @property
    def saves_memory(self) -> bool:
        return any(OPTIONS[name].saves_memory for name, _ in self.options)

    def __str__(self) -> str:
        return " + ".join([self.dtype, *option_words(dict(self.options))])


class Point(NamedTuple):
    """A setting that can be measured: a batch size and a variant."""

    batch_size: int
    dtype: str
    options: _Options = ()

    @classmethod
    def of(cls, record: Trial | Recommendation) -> Point:
        return cls(record.batch_size, record.dtype, tuple(sorted(record.options.items())))

    @property
    def variant(self) -> Variant:
        return Variant(self.dtype, self.options)


class Stop(Exception):
    """Raised by a bench that may run nothing more."""

    def __init__(self, reason: StopReason) -> None:
        self.reason = reason


class Exhausted(Exception):
    """Raised by `run` when the user's program has no more steps; the trial keeps what it has."""


class DataEnded(Failure):
    """The size is more than all of the program's data."""


@dataclass(frozen=True)
class Abilities:
    """What a bench can do beside timing steps, and what starting a trial on it costs."""

    times_calls: bool = True
    checks_numerics: bool = True
    # How often that check starts the program.
    checking_starts: int = 0
    explains: bool = True
    times_loader: bool = False
    # Whether its steps are calls of `generate`.
    generates: bool = False
    # Whether it can take the user's program to its end.
    runs_to_end: bool = False
    # Whether the user's program is running, and can try other settings without a new start.
    switches_in_place: bool = False
    # Whether a newly started process is already waiting for the first confirmation.
    has_spare: bool = False
    # For a newly started process, and for one that replaces a used one.
    fresh_start_seconds: float = 0.0
    restart_seconds: float = 0.0


class Remarks(NamedTuple):
    """What a bench knows about a trial beside its measurements; the keys are the trial's."""

    warnings: tuple[Message, ...] = ()
    startup_seconds: float | None = None
    in_place: bool = False


class Bench(Protocol):
    """A real probe, or recorded curves. Methods raise a classified `Failure`, or `Stop`."""

    def elapsed(self) -> float:
        """Seconds since the job began."""

    def until(self, deadline: float) -> AbstractContextManager[None]:
        """Within it, work that passes `deadline` raises `Stop`."""

    def reserved_bytes(self) -> int | None:
        """Memory that the real run will need beyond what the warmed-up point does here."""

    def take_remarks(self) -> Remarks:
        """What was seen since the last call."""

    def warm_up(self, point: Point, accumulation: int, purpose: Purpose) -> WarmUp:
        """Begin a trial; one that confirms needs a newly started process."""

    def run(self, steps: int) -> Block:
        """Time this many batches at the trial's point."""


class RunToEnd(NamedTuple):
    """The keys are the trial's."""

    whole_run: WholeRun
    peak_memory_bytes: int | None


class WholeProgram(Protocol):
    """What a bench adds where the user brings a whole training, with its length."""

    def run_to_end(
        self, point: Point, accumulation: int, learning_rate: float | None, seconds: float
    ) -> RunToEnd:
        """As the answer would be applied, skipping most steps. It gives up after `seconds`."""


class Recipe(NamedTuple):
    """How the user trains today, beside the baseline's size and dtype."""

    accumulation: int = 1
    # Whether a trial can be given another.
    can_accumulate: bool = False
    # Why training cannot be tested at all, as a clause.
    why_untestable: str | None = None
    # What asks for the fastest setting, however it learns.
    untested: str = "`objective: throughput`"


class TestsTraining(Protocol):
    """What a bench adds for `objective: training_time`."""

    def test_training(
        self, point: Point, learning_rate: float | None, test: TrainingTest
    ) -> Iterator[TrainingTest]:
        """Fills `test` in, from the job's starting weights: first its start, then each stretch."""


class OwnSteps(Protocol):
    """What a bench adds where the loop is batchfit's own; `Abilities` says which parts work."""

    def calls(self, count: int) -> list[float]:
        """The seconds of this many individually synchronised host-to-host calls."""

    def feed(self, settings: None, seconds: float) -> Feed:
        """Time steps whose batches come from the user's loader."""

    def check(self, point: Point, reference_size: int) -> None:
        """Check the point's results, against fp32 on at most `reference_size` samples."""
