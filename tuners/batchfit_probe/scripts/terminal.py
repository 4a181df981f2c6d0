"""Gives a script the terminal size that it would find when its user runs it."""

from __future__ import annotations

import contextlib
import os
import struct
from typing import Any

from batchfit_probe.hooks import wrap

_LINES, _COLUMNS = 24, 80


def provide() -> None:
    """Standard input becomes a terminal, which `stty size` asks. Reading it gives the end of the
    input, so that a prompt fails and does not wait. The output stays a pipe."""
    import fcntl  # Windows lacks it, and must get as far as being told so
    import termios

    with contextlib.suppress(OSError):
        _, terminal = os.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", _LINES, _COLUMNS, 0, 0))
        settings = termios.tcgetattr(terminal)
        settings[3] &= ~termios.ICANON
        settings[6][termios.VMIN] = settings[6][termios.VTIME] = 0
        termios.tcsetattr(terminal, termios.TCSANOW, settings)
        os.dup2(terminal, 0)

    def size(original: Any, *descriptor: int) -> os.terminal_size:
        is_standard = not descriptor or descriptor[0] <= 2
        return os.terminal_size((_COLUMNS, _LINES)) if is_standard else original(*descriptor)

    wrap(os, "get_terminal_size", size)
