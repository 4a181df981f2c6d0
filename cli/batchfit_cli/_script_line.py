"""Reads `train.py [flags] -- ARGS` as the descriptor keys that it is short for."""

import itertools
import re
import shlex
import sys
from pathlib import Path, PurePath
from typing import Any

from batchfit import BatchfitError
from batchfit_cli._descriptor_flags import LAUNCHER, SCRIPT_ARGUMENTS
from batchfit_cli._help import GroupedCommand
from batchfit_probe.launchers import launcher_in, own_arguments, why_refused

_ENDINGS = (".py", ".ipynb", ".yaml", ".yml", ".json", ".toml")


class ScriptCommand(GroupedCommand):
    """A command whose source may be a script."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = [*args, "--"].index("--")
        own, theirs = args[:end], args[end + 1 :]
        if launcher_in(own):
            fix = f"batchfit {self.name} -- {shlex.join([*own, *theirs])}"
            raise BatchfitError(f"a launcher's line goes after --, as in `{fix}`")
        launcher: list[str] = []
        if launcher_in(theirs) and not any(map(is_source, _without_values(own))):
            launcher, script, theirs = _split(theirs)
            own = [script, *own, *_interpreter_of(launcher[0], own)]
        elif launcher_in(theirs):
            raise BatchfitError("name the script once, in the launcher's line after --")
        if not launcher and not any(map(is_source, own)):
            # `--` may also come before the whole line, or only end the flags.
            count = next((n + 1 + (w == "-m") for n, w in enumerate(theirs) if is_source(w)), 0)
            own, theirs = [*theirs[:count], *own], theirs[count:]
        if own and re.fullmatch(r"python[\d.]*", PurePath(own[0]).name):
            own = [*own[1:], *(["--interpreter", own[0]] if _is_another(own[0]) else [])]
        if "-m" in own[:-1]:
            index = own.index("-m")
            own[index : index + 2] = [f"script:-m {own[index + 1]}"]
        if any(word.endswith(".py") or word.startswith("script:") for word in own):
            self._require_own_flags(ctx, own, theirs)
        rest = super().parse_args(ctx, own)
        ctx.params[SCRIPT_ARGUMENTS], ctx.params[LAUNCHER] = theirs, launcher
        return rest

    def _require_own_flags(self, ctx: Any, words: list[str], theirs: list[str]) -> None:
        known = {name for p in self.get_params(ctx) for name in (*p.opts, *p.secondary_opts)}
        for index, name in enumerate(word.partition("=")[0] for word in words):
            if name.startswith("--") and name not in known:
                # What was typed before the script is batchfit's; the rest is likely the script's.
                start = next((n + 1 for n in range(index) if is_source(words[n])), index)
                start = index if set(words[start:index]) & known else start
                line = shlex.join([*words[:start], "--", *words[start:], *theirs])
                fix = f"the script's own arguments go after --: `batchfit {self.name} {line}`"
                raise BatchfitError(f"batchfit has no flag {name}; {fix}")


def _is_another(python: str) -> bool:
    """A bare `python` or `python3` is taken for this one, as is this one's own version."""
    major, minor = sys.version_info[:2]
    return python not in ("python", f"python{major}", f"python{major}.{minor}")


def _split(line: list[str]) -> tuple[list[str], str, list[str]]:
    """The launcher's words, the script's source, and its arguments."""
    after_name = len(line) - len(own_arguments(line))
    for index, word in enumerate(line[after_name:], after_name):
        if word in ("-m", "--module") and line[index + 1 :]:
            return line[:index], f"script:-m {line[index + 1]}", line[index + 2 :]
        if word.endswith(".py") and not word.startswith("-"):
            return line[:index], f"script:{word}", line[index + 1 :]
    raise BatchfitError(why_refused(line) or "the launcher's line names no script; add train.py")


def _without_values(words: list[str]) -> list[str]:
    """Those that do not follow a flag."""
    return [word for before, word in itertools.pairwise(["", *words]) if before[:2] != "--"]


def _interpreter_of(program: str, own: list[str]) -> list[str]:
    """A launcher that is named by its path runs in its own environment."""
    python = Path(program).with_name("python")
    is_named = any(word.startswith("--interpreter") for word in own)
    return (
        ["--interpreter", str(python)]
        if "/" in program and python.exists() and not is_named
        else []
    )


def is_source(word: str) -> bool:
    is_named = re.match(r"[a-z]+:(?![/\d])", word) or word.endswith(_ENDINGS)
    return word == "-m" or bool(is_named)
