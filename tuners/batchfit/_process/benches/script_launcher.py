"""How a script is started: as the user runs it, at a point of the search, and as the answer."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from batchfit._descriptor.names import SETTINGS
from batchfit._descriptor.script_processes import is_sharded
from batchfit._descriptor.scripts import unescaped
from batchfit._process.settings import arguments, finding, step_counts
from batchfit._process.settings.base import (
    ACCUMULATION,
    AS_IS,
    DTYPE,
    LEARNING_RATE,
    SIZE,
    STEP_COUNT,
    Invocation,
    KnownProgram,
    Setting,
    Unwritable,
)
from batchfit._process.settings.flags import TypedNumber
from batchfit._process.settings.placeholders import Placeholder
from batchfit._process.sources.files import ProjectFiles
from batchfit._process.sources.text import Value
from batchfit._records.recommendation import SettingChange
from batchfit._records.whole_run import CountUnit
from batchfit._search.bench import Point
from batchfit._search.option_kinds import only_computing, only_feeding
from batchfit_probe.fast_forward.messages import StepCount
from batchfit_probe.options import OPTIONS
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import Launch
from batchfit_probe.scripts.source import Script

# What fills a placeholder that cannot be left out, until the script's own value is known.
_FIRST_SIZE, _ANY_RATE = 8, 1e-6
_LONG_RUN = 1000


class ScriptLauncher:
    """`settings` has all that is varied. It begins with the placeholders, and the survey adds the
    places that it has found."""

    def __init__(self, job: Job, threads: int = 1) -> None:
        self._job = job
        script = Script(job["model"]["source"].partition(":")[2], job["root"])
        files = ProjectFiles(script.root)
        files.add(script.files())
        self.program = KnownProgram(script, job["model"]["argv"], files, threads=threads)
        self.settings: dict[str, Setting] = dict(self._placeholders())
        # None leaves it to what the script does.
        self.trains: bool | None = job["mode"] == "train" and (script.may_train() or None)
        # Set once the script has ended before a trial did.
        self.is_brief = False
        # Set where the script divides its size by its accumulation.
        self.takes_whole_updates = False
        # The number of ranks, where the script divides its size among them.
        self.shared_by = 1
        self.may_fork = False
        self._pretends_ranks = job["world_size"] > 1 and is_sharded(script)
        self.learning_rate: float | None = job["baseline"]["learning_rate"]
        # The user's own size and accumulation, and the settings whose counts of steps are in those.
        self._own_batch: tuple[int, int] | None = None
        self._count_units: dict[Setting, CountUnit] = {}
        # The settings that the last `as_given` had to make up a value for.
        self._made_up: set[str] = set()
        self._given = Invocation(self.program.argv)

    @property
    def options(self) -> list[str]:
        return [name for name in OPTIONS if name in self.settings]

    def as_given(self, omits: bool) -> Launch:
        """A start that shows the flags. With `omits`, the script uses its own values if it can."""
        size = self._job["baseline"]["batch_size"]
        stated = {SIZE: size, LEARNING_RATE: self.learning_rate}
        placeholders, start = self._placeholders(), Invocation(self.program.argv)
        for name, setting in placeholders.items():
            if name in OPTIONS or (omits and not stated.get(name)):
                start = setting.leave_out(start)
        self._made_up = {
            name for name in placeholders if arguments.holds(start.argv, f"{{{name}}}")
        }
        values = self._values(
            Point(size or _FIRST_SIZE, "fp32"), 1, self.learning_rate or _ANY_RATE
        )
        for name, setting in placeholders.items():
            start = setting.change(start, values[name])
        self._given = start
        named = [placeholders[n].where for n in (SIZE, ACCUMULATION, DTYPE) if n in placeholders]
        return replace(self.given_with({}), reads_flags=True, named_flags=named)

    def given_with(self, changes: Mapping[Setting, Value]) -> Launch:
        """The latest `as_given` with these values, to see what they do."""
        return self._launch(self._lengthened(_changed(self._given, changes)))

    def learn(self, files: Sequence[str] = (), **known: object) -> None:
        """Takes what a start has shown: the files that it used, and fields of `program`."""
        self.program = replace(self.program, trains=self.trains is True, **known)  # type: ignore[arg-type]
        self.program.files.add(files, self.program.argv)
        own = (name for name in list(self.settings) if self.is_placeholder(name))
        self.settings |= {name: Placeholder(name, self.program) for name in own}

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
        return by_name.count_of(self.settings[name]) if name in self.settings else None

    def own_learning_rate(self) -> float:
        """The descriptor's, or else the value in the script."""
        setting = None if LEARNING_RATE in self._made_up else self.settings.get(LEARNING_RATE)
        given = self._job["baseline"]["learning_rate"] or (setting and setting.value)
        with contextlib.suppress(ValueError):
            if (rate := float(given or 0)) > 0:
                return rate
        fix = "set `baseline.learning_rate` to the one that you use"
        raise refusal("no_flag", f"the script shows no learning rate of its own; {fix}")

    def at(self, point: Point, accumulation: int) -> Launch:
        return replace(
            self._launch(self._lengthened(self._invocation(point, accumulation, None)), point),
            is_brief=self.is_brief and not self._lengths(),
            checks_loss=only_computing(point) != Point(point.batch_size, AS_IS),
            options=dict.fromkeys(self.options, False) | dict(point.options),
        )

    def as_it_trains(self, point: Point, accumulation: int, rate: float | None) -> Launch:
        """As the answer. Never lengthened, since that would stretch its schedule."""
        return self._launch(self._answer(point, accumulation, rate), point)

    def patch(self, point: Point, accumulation: int, rate: float | None) -> str | None:
        return self.program.files.patch(self._answer(point, accumulation, rate).edits)

    def changes(self, point: Point, accumulation: int, rate: float | None) -> list[SettingChange]:
        """How the answer differs from what the script's own places hold."""
        self._answer(point, accumulation, rate)
        values = self.values(point, accumulation, rate)
        own = [(name, self.settings[name], value) for name, value in values.items()]
        own += [(STEP_COUNT, *pair) for pair in self._counts(point, accumulation).items()]
        return [
            SettingChange(setting=name, before=place.value, after=value, where=place.where)
            for name, place, value in own
            if value != place.value and (self.is_placeholder(name) or not _is_off(value))
        ]

    def find_counts(
        self, seen: Sequence[StepCount], saving: Collection[str | None]
    ) -> step_counts.StepSettings:
        return step_counts.find(self._other_places(), seen, saving)

    def follow_counts(self, units: Mapping[str, CountUnit], size: int, accumulation: int) -> None:
        """From now on, these settings follow the batch. Their own values are for this one."""
        counted = filter(by_name.count_of, self._other_places() if units else ())
        self._count_units = {own: units[own.reference] for own in counted if own.reference in units}
        self._own_batch = size, accumulation

    def can_lengthen(self) -> bool:
        return not self.is_brief and bool(self._lengths())

    def values(self, point: Point, accumulation: int, rate: float | None) -> dict[str, Value]:
        """What each of the `settings` is given."""
        values = self._values(point, accumulation, rate or self.learning_rate)
        return {name: value for name, value in values.items() if name in self.settings}

    def line(self, launch: Launch, is_here: bool, mask: Sequence[str] = ()) -> str:
        """`is_here` says whether whoever asked shares this process's folder and PATH."""
        script, python = self.program.script, self._job["interpreter"] or sys.executable
        found = shutil.which("python") if is_here else None
        if found and Path(found).parent == Path(python).parent and os.path.samefile(found, python):  # noqa: PTH121
            python = "python"
        target = os.path.expanduser(self._job["model"]["source"].partition(":")[2])  # noqa: PTH111
        program = ["-m", script.module] if script.module else [target]
        words = ["jupyter", "execute"] if script.is_notebook else [python]
        if self._pretends_ranks:
            words = ["torchrun", "--nproc-per-node", str(self._job["world_size"])]
        words = self._job["model"]["launcher"] or words
        line = " ".join([*mask, shlex.join([*words, *program, *launch.argv])])
        is_in_root = is_here and Path.cwd() == script.root
        return line if is_in_root else f"cd {shlex.quote(str(script.root))} && {line}"

    def _placeholders(self) -> dict[str, Placeholder]:
        held = (name for name in SETTINGS if arguments.holds(self.program.argv, f"{{{name}}}"))
        return {name: Placeholder(name, self.program) for name in held}

    def _values(self, point: Point, accumulation: int, rate: float | None) -> dict[str, Value]:
        size = point.batch_size * (accumulation if self.takes_whole_updates else 1) * self.shared_by
        values: dict[str, Value] = {SIZE: size, ACCUMULATION: accumulation, DTYPE: point.dtype}
        values |= {LEARNING_RATE: rate} if rate else {}
        return values | dict.fromkeys(self.options, False) | dict(point.options)

    def _invocation(self, point: Point, accumulation: int, rate: float | None) -> Invocation:
        """A size on the command line is always spelled out."""

        def changes() -> Iterator[tuple[Setting, Value]]:
            for name, value in self.values(point, accumulation, rate).items():
                own = self.settings[name]
                is_spelled = isinstance(own, Placeholder) or (name == SIZE and own.is_argument)
                if is_spelled or not (value == own.value or _is_off(value)):
                    yield own, value

        try:
            start = _changed(Invocation(self.program.argv), dict(changes()))
        except Unwritable as error:
            raise Failure("unsupported", str(error)) from None
        size = self._values(point, accumulation, rate)[SIZE]
        # A folder may be named after a size that something else sets.
        return replace(start, argv=arguments.filled(start.argv, {f"{{{SIZE}}}": size}))

    def _answer(self, point: Point, accumulation: int, rate: float | None) -> Invocation:
        return _changed(
            self._invocation(point, accumulation, rate), self._counts(point, accumulation)
        )

    def _counts(self, point: Point, accumulation: int) -> dict[Setting, int]:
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
            own: value
            for own, unit in self._count_units.items()
            if (value := step_counts.scaled(int(own.value or 1), *steps[unit])) != own.value
        }

    def _other_places(self) -> list[Setting]:
        return [own for own in finding.places(self.program) if own.takes_integer]

    def _lengths(self) -> list[Setting]:
        """Of the kind that overrides the others."""
        found = by_name.lengths(self._other_places())
        return [own for own in found if own.is_argument] or found

    def _lengthened(self, start: Invocation) -> Invocation:
        """A large batch leaves few steps. More epochs cost nothing, as a trial stops by itself."""
        lengths = self._lengths() if self.is_brief else ()
        return _changed(start, {own: max(int(own.value or 1), _LONG_RUN) for own in lengths})

    def _launch(self, start: Invocation, point: Point | None = None) -> Launch:
        """What no patch could hold is not measured either."""
        files = self.program.files
        try:
            files.patch(start.edits)
        except ValueError as error:
            raise Failure("unsupported", f"no patch can hold the change: {error}") from None
        return Launch(
            list(map(unescaped, start.argv)),
            self.trains,
            options=dict(only_feeding(point).options) if point else {},
            files={n: new.decode("latin-1") for n, new in files.patched(start.edits).items()},
            launcher=self._job["model"]["launcher"],
            world_size=self._job["world_size"],
            pretends_ranks=self._pretends_ranks,
            may_fork=self.may_fork,
        )


def _is_off(value: Value) -> bool:
    return value is False or value == AS_IS


def _changed(start: Invocation, changes: Mapping[Setting, Value]) -> Invocation:
    """A number without a name is known by its place among the words, so it goes first."""
    for setting in sorted(changes, key=lambda own: not isinstance(own, TypedNumber)):
        start = setting.change(start, changes[setting])
    return start
