"""Reads `train.py [flags] -- ARGS` as the descriptor keys that it is short for."""

import re
from pathlib import PurePath
from typing import Any

from batchfit import BatchfitError
from batchfit_cli._descriptor_flags import SCRIPT_ARGUMENTS
from batchfit_cli._help import GroupedCommand
from batchfit_probe.loops.launchers import ONE_PROCESS, launcher_in

_ENDINGS = (".py", ".ipynb", ".yaml", ".yml", ".json", ".toml")


class ScriptCommand(GroupedCommand):
    """A command whose source may be a script."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = [*args, "--"].index("--")
        own, theirs = args[:end], args[end + 1 :]
        if name := launcher_in(own) or launcher_in(theirs):
            raise BatchfitError(f"{name} starts processes of its own. {ONE_PROCESS}")
        if not any(map(is_source, own)):
            # `--` may also come before the whole line, or only end the flags.
            count = next((n + 1 + (w == "-m") for n, w in enumerate(theirs) if is_source(w)), 0)
            own, theirs = [*theirs[:count], *own], theirs[count:]
        if own and re.fullmatch(r"python[\d.]*", PurePath(own[0]).name):
            own = [*own[1:], *(["--interpreter", own[0]] if "/" in own[0] else [])]
        if "-m" in own[:-1]:
            index = own.index("-m")
            own[index : index + 2] = [f"script:-m {own[index + 1]}"]
        if any(word.endswith(".py") or word.startswith("script:") for word in own):
            self._require_own_flags(ctx, own)
        rest = super().parse_args(ctx, own)
        ctx.params[SCRIPT_ARGUMENTS] = theirs
        return rest

    def _require_own_flags(self, ctx: Any, words: list[str]) -> None:
        known = {name for p in self.get_params(ctx) for name in (*p.opts, *p.secondary_opts)}
        for name in (word.partition("=")[0] for word in words):
            if name.startswith("--") and name not in known:
                fix = f"the script's own arguments go after --, as in `train.py -- {name} ...`"
                raise BatchfitError(f"batchfit has no flag {name}; {fix}")


def is_source(word: str) -> bool:
    is_named = re.match(r"[a-z]+:(?![/\d])", word) or word.endswith(_ENDINGS)
    return word == "-m" or bool(is_named)
