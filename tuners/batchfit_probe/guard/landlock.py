"""Linux's way to confine writes to a few folders, for native code and child programs too."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable
from pathlib import Path

from batchfit_probe.guard.system import call, give_up_privileges

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
# The rights to write, remove and make files; by version, also to move and to truncate them.
_WRITES = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


def allow_writes_only_in(folders: Iterable[Path]) -> None:
    """Holds for this thread and for all that it starts. It does not cover modes and times."""
    rights = _WRITES[min(call("syscall", _CREATE_RULESET, None, 0, 1), 3)]
    rules = call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in filter(os.path.isdir, folders):
        handle = os.open(folder, os.O_PATH)
        call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, handle), 0)
        os.close(handle)
    give_up_privileges()
    call("syscall", _RESTRICT_SELF, rules, 0)
    os.close(rules)
