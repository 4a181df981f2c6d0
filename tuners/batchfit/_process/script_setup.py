"""How a script is told a point's settings, and what it uses when it is told nothing."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchfit._descriptor.scripts import unescaped
from batchfit._process import script_arguments as arguments
from batchfit._process.script_arguments import ACCUMULATION, DTYPE, LEARNING_RATE, SIZE
from batchfit._search.bench import Point
from batchfit_probe.options import OPTIONS
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import Flag, Launch
from batchfit_probe.scripts.source import Script

# What fills a placeholder that cannot be left out, until the script's own value is known.
FIRST_SIZE = 8
_LONG_RUN = 1000


class ScriptSetup:
    """`argv` holds a placeholder for everything that is varied, once `choose` has run."""

    def __init__(self, job: Any) -> None:
        self._job = job
        self._script = Script(job["model"]["source"].partition(":")[2], job["root"])
        self.argv: list[str] = job["model"]["argv"]
        self.flags: list[Flag] = []
        # None leaves it to what the script does.
        self.trains: bool | None = job["mode"] == "train" and (self._script.may_train() or None)
        # Set once the script has ended before a trial did.
        self.is_brief = False
        self.options = [name for name in OPTIONS if self.varies(f"{{{name}}}")]
        # What the framework takes by itself; the bench fills it in.
        self.threads = 1
        # Set when the script cannot start without a rate from us.
        self._has_no_rate = False
        # Whether the last `as_given` had the size after a flag.
        self._gave_size_flag = False
        self.learning_rate: float | None = job["baseline"].get("learning_rate")

    def varies(self, placeholder: str) -> bool:
        return arguments.holds(self.argv, placeholder)

    def flag_name(self, placeholder: str = SIZE) -> str:
        if flag := self._flag(placeholder):
            return flag.name
        found = arguments.owner(self.argv, placeholder)
        return (
            found[0] if found else next(w for w in self.argv if arguments.holds([w], placeholder))
        )

    def own_value(self, placeholder: str) -> int | None:
        flag = self._flag(placeholder)
        return flag.value if flag and isinstance(flag.value, int) and flag.value > 0 else None

    def own_learning_rate(self) -> float:
        """The descriptor's, or else the default of the script's flag."""
        flag = None if self._has_no_rate else self._flag(LEARNING_RATE)
        given = self._job["baseline"]["learning_rate"] or (flag.value if flag else None)
        with contextlib.suppress(ValueError):
            if (rate := float(given or 0)) > 0:
                return rate
        fix = "set baseline.learning_rate to the one that you use"
        raise refusal("no_flag", f"the script shows no learning rate of its own; {fix}")

    def as_given(self, omits: bool) -> tuple[Launch, int | None]:
        """A start that shows the flags, and the batch size that it had to be given."""
        size = self._job["baseline"]["batch_size"] if self.varies(SIZE) else None
        omitted = [p for p in (SIZE, ACCUMULATION, DTYPE) if omits and not (p == SIZE and size)]
        omitted += [LEARNING_RATE] * (omits and self.learning_rate is None)
        argv = arguments.without(self.argv, [*omitted, *(f"{{{name}}}" for name in self.options)])
        if self.learning_rate is None and arguments.holds(argv, LEARNING_RATE):
            # Any will do to read the flags; `choose` then asks for the user's.
            argv, self._has_no_rate = arguments.filled(argv, {LEARNING_RATE: 1e-6}), True
        size = (size or FIRST_SIZE) if arguments.holds(argv, SIZE) else None
        self._gave_size_flag = bool(arguments.owner(argv, SIZE))
        named = [self.flag_name(p) for p in (SIZE, ACCUMULATION, DTYPE) if self.varies(p)]
        argv = self._lengthened(self._filled(argv, Point(size or 1, "fp32"), 1))
        return Launch(argv, self.trains, reads_flags=True, named_flags=named), size

    def choose(self, flags: list[Flag]) -> None:
        """Find the flags that no placeholder names."""
        self.flags, self.argv = flags, self._job["model"]["argv"]
        if self.varies(LEARNING_RATE):
            self.learning_rate = self.own_learning_rate()
        if not self._sets_size():
            found = by_name.batch_candidates(flags, self.trains is True)
            self._add(SIZE, "the batch size", found, "--batch-size")
        if self._job["limits"]["effective_batch_size"] and not self.varies(ACCUMULATION):
            found = by_name.accumulation_candidates(flags)
            what = "accumulation, which limits.effective_batch_size needs"
            self._add(ACCUMULATION, what, found, "--accumulate")

    def took_given_size(self) -> bool:
        """Not if `as_given` only had it in a folder's name, and `choose` then found the flag."""
        return self._gave_size_flag or not arguments.owner(self.argv, SIZE)

    def at(self, point: Point, accumulation: int) -> Launch:
        argv = self._lengthened(self._filled(self.argv, point, accumulation))
        is_brief = self.is_brief and not by_name.length_flags(self.flags)
        checks_loss = self.varies(DTYPE) or bool(point.options)
        options = dict.fromkeys(self.options, False) | dict(point.options)
        return Launch(
            argv, self.trains, is_brief=is_brief, checks_loss=checks_loss, options=options
        )

    def as_it_trains(self, point: Point, accumulation: int) -> Launch:
        """Never lengthened, since that would stretch its schedule."""
        return Launch(self._filled(self.argv, point, accumulation), self.trains)

    def can_lengthen(self) -> bool:
        return not self.is_brief and bool(by_name.length_flags(self.flags))

    def command(
        self, point: Point, accumulation: int, is_here: bool, mask: Sequence[str] = ()
    ) -> str:
        """`is_here` says whether whoever asked shares this process's folder and PATH."""
        script, python = self._script, self._job["interpreter"] or sys.executable
        found = shutil.which("python") if is_here else None
        if found and Path(found).parent == Path(python).parent and os.path.samefile(found, python):  # noqa: PTH121
            python = "python"
        target = os.path.expanduser(self._job["model"]["source"].partition(":")[2])  # noqa: PTH111
        program = ["-m", script.module] if script.module else [target]
        line = shlex.join([python, *program, *self._filled(self.argv, point, accumulation)])
        line = " ".join([*mask, line])
        is_in_root = is_here and Path.cwd() == script.root
        return line if is_in_root else f"cd {shlex.quote(str(script.root))} && {line}"

    def _lengthened(self, argv: list[str]) -> list[str]:
        """A large batch leaves few steps. More epochs cost nothing, as a trial stops by itself."""
        for flag in by_name.length_flags(self.flags) if self.is_brief else ():
            argv = arguments.with_value(argv, flag, str(max(int(flag.value or 1), _LONG_RUN)))
        return argv

    def _sets_size(self) -> bool:
        """`--out runs/bs{batch_size}` only names a folder after it."""
        if arguments.owner(self.argv, SIZE) or not self.varies(SIZE):
            return self.varies(SIZE)
        return SIZE in self.argv or not by_name.batch_candidates(self.flags, self.trains is True)

    def _add(self, placeholder: str, what: str, found: list[Flag], example: str) -> None:
        if len(found) == 1:
            self.argv = arguments.with_value(self.argv, found[0], placeholder)
            return
        if found:
            listed = ", ".join(f"{flag.name} ({flag.value})" for flag in found)
            cause, fix = (
                f"several flags may set {what}: {listed}",
                f"{found[0].name} '{placeholder}'",
            )
            raise refusal("ambiguous_flag", f"{cause}. Name the right one: `-- {fix}`")
        if not self.flags and (names := self._script.only_defines()):
            source = self._job["model"]["source"].replace("script:", "python:").replace("-m ", "")
            likely = next((n for n in names if re.search("model|build|net", n)), names[0])
            fix = f"name what builds the model, as in {source}:{likely}"
            raise refusal(
                "no_flag", f"it only defines {', '.join(names[:6])}, and runs none; {fix}"
            )
        cause = "its parser has none" if self.flags else "it uses no argparse, click or absl"
        if placeholder == SIZE and (place := self._script.batch_size_constant()):
            cause += f", and {place}"
        key = placeholder.strip("{}")
        raise refusal(
            "no_flag",
            f"the script shows no flag for {what}: {cause}. Give it one, as in "
            f'`add_argument("{example}", type=int, default=N)`. Or, if it reads its arguments '
            f"another way, put {placeholder} where the number goes, as in "
            f"`-- '{key}={placeholder}'`",
        )

    def _flag(self, placeholder: str) -> Flag | None:
        found = arguments.owner(self.argv, placeholder)
        return next((flag for flag in self.flags if found and found[0] in flag.names), None)

    def _filled(self, argv: list[str], point: Point, accumulation: int) -> list[str]:
        size, dtype, on = point.batch_size, point.dtype, dict(point.options)
        # Within a word, a count cannot be left out.
        off = {"threads": 0 if arguments.owner(argv, "{threads}") else self.threads}
        for name in self.options:
            value = on.get(name, off.get(name, False))
            argv = arguments.with_option(argv, name, value, self.flags)
        values: dict[str, object] = {SIZE: size, ACCUMULATION: accumulation}
        if self.varies(DTYPE):
            values[DTYPE] = arguments.spelled(dtype, self._flag(DTYPE), self._script.texts())
        if self.learning_rate:
            values[LEARNING_RATE] = self.learning_rate
        return list(map(unescaped, arguments.filled(argv, values)))
