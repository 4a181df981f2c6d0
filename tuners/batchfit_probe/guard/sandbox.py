"""macOS's way to confine writes to a few folders: the sandbox that `sandbox-exec` applies."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

# `file-write*` also covers modes, owners, times and attributes. The two folders under /var/folders
# are where Metal and its graph compiler keep kernels, whatever TMPDIR says.
_PROFILE = rb"""(version 1)
(allow default)
(deny file-write*)
(allow file-write*
  (subpath (param "FOLDER"))
  (subpath "/dev")
  (regex #"^/private/var/folders/[^/]+/[^/]+/C/")
  (regex #"^/private/var/folders/[^/]+/[^/]+/T/com\.apple\."))
"""


def allow_writes_only_in(folder: Path) -> None:
    """Holds for the whole process and for all that it starts."""
    parameters = (ctypes.c_char_p * 3)(b"FOLDER", os.fsencode(folder), None)
    error = ctypes.c_char_p()
    apply = ctypes.CDLL(None).sandbox_init_with_parameters
    if apply(_PROFILE, ctypes.c_uint64(0), parameters, ctypes.byref(error)):
        raise OSError(os.fsdecode(error.value or b"the sandbox was refused"))
