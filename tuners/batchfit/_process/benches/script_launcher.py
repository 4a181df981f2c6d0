"""How a script is started: as the user runs it, at a point of the search, and as the answer."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from batchfit._descriptor.scripts import unescaped
from batchfit._process.settings import arguments, finding, step_counts
from batchfit._process.settings.base import (
    ACCUMULATION,
    DTYPE,
    LEARNING_RATE,
    SIZE,
    STEP_COUNT,
    Invocation,
    KnownProgram,
    Setting,
    Value,
)
from batchfit._process.settings.flags import FlagSetting
from batchfit._process.settings.placeholders import Placeholder
from batchfit._records.whole_run import CountUnit
from batchfit._search.bench import Point
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.options import OPTIONS
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.scripts.flags import length_flags
from batchfit_probe.scripts.messages import Flag, Launch
from batchfit_probe.scripts.source import Script

# What fills a placeholder that cannot be left out, until the script's own value is known.
_FIRST_SIZE, _ANY_RATE = 8, 1e-6
_LONG_RUN = 1000


class ScriptLauncher:
    """`settings` has all that is varied, once `choose` has run; until then, the placeholders."""

    def __init__(self, job: Job, threads: int = 1, finds_recipe: bool = False) -> None:
        """With `finds_recipe`, the rate and the accumulation are varied if they can be found."""
        self._job, self._finds_recipe = job, finds_recipe
        script = Script(job["model"]["source"].partition(":")[2], job["root"])
        self._program = KnownProgram(script, job["model"]["argv"], threads=threads)
        self.settings: dict[str, Setting] = dict(self._placeholders())
        self.options = [name for name in OPTIONS if name in self.settings]
        # None leaves it to what the script does.
        self.trains: bool | None = job["mode"] == "train" and (script.may_train() or None)
        # Set once the script has ended before a trial did.
        self.is_brief = False
        # Set where the script divides its size by its accumulation.
        self.takes_whole_updates = False
        self.learning_rate: float | None = job["baseline"]["learning_rate"]
        # The user's own size and accumulation, and the flags whose counts of steps are in those.
        self._own_batch: tuple[int, int] | None = None
        self._count_units: Mapping[str, CountUnit] = {}
        # The settings that the last `as_given` had to make up a value for.
        self._made_up: set[str] = set()

    def as_given(self, omits: bool) -> Launch:
        """A start that shows the flags. With `omits`, the script uses its own values if it can."""
        size = self._job["baseline"]["batch_size"]
        stated = {SIZE: size, LEARNING_RATE: self.learning_rate}
        placeholders, start = self._placeholders(), Invocation(self._program.argv)
        for name, setting in placeholders.items():
            if name in OPTIONS or (omits and not stated.get(name)):
                start = setting.leave_out(start)
        self._made_up = {
            name for name in placeholders if arguments.holds(start.argv, f"{{{name}}}")
        }
        point = Point(size or _FIRST_SIZE, "fp32")
        values = self._values(point, 1, self.learning_rate or _ANY_RATE)
        argv = self._lengthened(_filled(start, placeholders, values))
        named = [placeholders[n].where for n in (SIZE, ACCUMULATION, DTYPE) if n in placeholders]
        return Launch(argv, self.trains, reads_flags=True, named_flags=named)

    def choose(self, flags: list[Flag]) -> None:
        """Find the settings that no placeholder names."""
        self._program = replace(self._program, flags=flags, trains=self.trains is True)
        self.settings = dict(self._placeholders())
        for name in (LEARNING_RATE, ACCUMULATION) if self._finds_recipe else ():
            if len(found := finding.find(name, self._program)) == 1 and found[0].read():
                self.settings[name] = found[0]
        if LEARNING_RATE in self.settings:
            self.learning_rate = self.own_learning_rate()
        keeps_effective_batch = self._job["limits"]["effective_batch_size"]
        for name in (SIZE, ACCUMULATION) if keeps_effective_batch else (SIZE,):
            self.settings[name] = finding.require(name, self._program, self._job["model"]["source"])

    def is_placeholder(self, name: str) -> bool:
        return isinstance(self.settings.get(name), Placeholder)

    def is_required(self, name: str) -> bool:
        """Whether the user asked for it to be varied."""
        is_limited = name == ACCUMULATION and self._job["limits"]["effective_batch_size"]
        return bool(is_limited) or self.is_placeholder(name)

    def given_size(self) -> int | None:
        """The size that `as_given` had to pass, where the script showed none of its own."""
        if SIZE in self._made_up and self.is_placeholder(SIZE):
            return self._job["baseline"]["batch_size"] or _FIRST_SIZE
        return None

    def own_count(self, name: str) -> int | None:
        value = self.settings[name].read() if name in self.settings else None
        return value if isinstance(value, int) and value > 0 else None

    def own_learning_rate(self) -> float:
        """The descriptor's, or else the default of the script's flag."""
        setting = None if LEARNING_RATE in self._made_up else self.settings.get(LEARNING_RATE)
        given = self._job["baseline"]["learning_rate"] or (setting and setting.read())
        with contextlib.suppress(ValueError):
            if (rate := float(given or 0)) > 0:
                return rate
        fix = "set baseline.learning_rate to the one that you use"
        raise refusal("no_flag", f"the script shows no learning rate of its own; {fix}")

    def at(self, point: Point, accumulation: int) -> Launch:
        return Launch(
            self._lengthened(self._arguments(point, accumulation, self.learning_rate)),
            self.trains,
            is_brief=self.is_brief and not length_flags(self._program.flags),
            checks_loss=bool(self.settings.keys() - {SIZE, ACCUMULATION, LEARNING_RATE}),
            options=dict.fromkeys(self.options, False) | dict(point.options),
        )

    def as_it_trains(self, point: Point, accumulation: int, rate: float | None) -> Launch:
        """As the answer's command. Never lengthened, since that would stretch its schedule."""
        return Launch(self._answer_arguments(point, accumulation, rate), self.trains)

    def find_counts(self, seen: Sequence[StepCount]) -> step_counts.StepFlags:
        return step_counts.find(self._program.flags, seen)

    def follow_counts(self, units: Mapping[str, CountUnit], size: int, accumulation: int) -> None:
        """From now on, these flags follow the batch. Their own values are for this one."""
        self._count_units, self._own_batch = units, (size, accumulation)

    def counts(self, point: Point, accumulation: int) -> dict[Setting, int]:
        """The counts of steps that change at this point."""
        if self._own_batch is None:
            return {}
        size, count = self._own_batch
        accumulation = accumulation if ACCUMULATION in self.settings else count
        steps = {
            "batches": (size, point.batch_size),
            "updates": (size * count, point.batch_size * accumulation),
        }
        return {
            FlagSetting(STEP_COUNT, flag): value
            for flag in self._program.flags
            if (unit := self._count_units.get(flag.name))
            and (value := step_counts.scaled(int(flag.value or 1), *steps[unit])) != flag.value
        }

    def can_lengthen(self) -> bool:
        return not self.is_brief and bool(length_flags(self._program.flags))

    def values(self, point: Point, accumulation: int, rate: float | None) -> dict[str, Value]:
        """What each of the `settings` is given."""
        values = self._values(point, accumulation, rate or self.learning_rate)
        return {name: value for name, value in values.items() if name in self.settings}

    def line(self, launch: Launch, is_here: bool, mask: Sequence[str] = ()) -> str:
        """`is_here` says whether whoever asked shares this process's folder and PATH."""
        script, python = self._program.script, self._job["interpreter"] or sys.executable
        found = shutil.which("python") if is_here else None
        if found and Path(found).parent == Path(python).parent and os.path.samefile(found, python):  # noqa: PTH121
            python = "python"
        target = os.path.expanduser(self._job["model"]["source"].partition(":")[2])  # noqa: PTH111
        program = ["-m", script.module] if script.module else [target]
        line = " ".join([*mask, shlex.join([python, *program, *launch.argv])])
        is_in_root = is_here and Path.cwd() == script.root
        return line if is_in_root else f"cd {shlex.quote(str(script.root))} && {line}"

    def _placeholders(self) -> dict[str, Placeholder]:
        names = (*OPTIONS, SIZE, ACCUMULATION, DTYPE, LEARNING_RATE)
        held = (name for name in names if arguments.holds(self._program.argv, f"{{{name}}}"))
        return {name: Placeholder(name, self._program) for name in held}

    def _values(self, point: Point, accumulation: int, rate: float | None) -> dict[str, Value]:
        size = point.batch_size * (accumulation if self.takes_whole_updates else 1)
        values: dict[str, Value] = dict.fromkeys(self.options, False) | dict(point.options)
        values |= {SIZE: size, ACCUMULATION: accumulation, DTYPE: point.dtype}
        return values | ({LEARNING_RATE: rate} if rate else {})

    def _arguments(self, point: Point, accumulation: int, rate: float | None) -> list[str]:
        values = self.values(point, accumulation, rate)
        return _filled(Invocation(self._program.argv), self.settings, values)

    def _answer_arguments(self, point: Point, accumulation: int, rate: float | None) -> list[str]:
        start = Invocation(self._arguments(point, accumulation, rate))
        for setting, value in self.counts(point, accumulation).items():
            start = setting.change(start, value)
        return start.argv

    def _lengthened(self, argv: list[str]) -> list[str]:
        """A large batch leaves few steps. More epochs cost nothing, as a trial stops by itself."""
        for flag in length_flags(self._program.flags) if self.is_brief else ():
            argv = arguments.with_value(argv, flag, str(max(int(flag.value or 1), _LONG_RUN)))
        return argv


def _filled(
    start: Invocation, settings: Mapping[str, Setting], values: Mapping[str, Value]
) -> list[str]:
    for name, setting in settings.items():
        start = setting.change(start, values[name])
    # A folder may be named after a size that a flag sets.
    return list(map(unescaped, arguments.filled(start.argv, {f"{{{SIZE}}}": values[SIZE]})))
