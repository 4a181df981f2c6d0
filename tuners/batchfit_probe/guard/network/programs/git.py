"""Finds the servers that a git command would push to."""

from __future__ import annotations

import re
from collections.abc import Sequence

from batchfit_probe.guard.network.gate import Destination
from batchfit_probe.guard.network.programs.copying import host_of

_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "-o", "--push-option")
_REMOTE_URL = re.compile(r"(?!file://)[^/]+:")


def pushed_to(program: str, words: Sequence[str]) -> list[Destination]:
    """A push to a folder is left to the guard of files."""
    positions = [
        at
        for at, word in enumerate(words)
        if not word.startswith("-") and (at == 0 or words[at - 1] not in _WITH_VALUE)
    ]
    operands = [words[at] for at in positions]
    if operands[:1] == ["lfs"]:
        del operands[0]
    if operands[:1] != ["push"]:
        return []
    import subprocess

    listing = [program, *words[: positions[0]], "remote", "-v"]
    output = subprocess.run(
        listing, capture_output=True, text=True, stdin=subprocess.DEVNULL
    ).stdout
    remotes = re.findall(r"^(\S+)\t(.+) \(push\)$", output, re.MULTILINE)
    named = operands[1:2]
    # Without a name, git's settings may choose any of the remotes.
    urls = [url for name, url in remotes if not named or name in named] or named
    return [host_of(url) for url in urls if _REMOTE_URL.match(url)]
