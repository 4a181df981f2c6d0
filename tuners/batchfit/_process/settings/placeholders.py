"""A placeholder that the user put among the script's arguments, as in `--bs {batch_size}`."""

from __future__ import annotations

from dataclasses import replace

from batchfit._process.settings import arguments
from batchfit._process.settings.base import DTYPE, Invocation, KnownProgram, Setting
from batchfit._process.sources.text import Value
from batchfit_probe.options import OPTIONS


class Placeholder(Setting):
    """The script's own value is what its flag holds when that argument is left out."""

    is_argument = True

    def __init__(self, name: str, program: KnownProgram) -> None:
        self.name, self._program, self._text = name, program, f"{{{name}}}"
        owner = arguments.owner(program.argv, self._text)
        # The flag or key whose whole value it is.
        self.owner = owner and owner[0]
        self._flag = flag = next((f for f in program.flags if self.owner in f.names), None)
        self.value = flag.value if flag and not isinstance(flag.value, bool) else None

    @property
    def where(self) -> str:
        word = next(word for word in self._program.argv if arguments.holds([word], self._text))
        return self._flag.name if self._flag else self.owner or word

    @property
    def is_within_a_word(self) -> bool:
        """As in `--out runs/bs{batch_size}`, which may only name a folder after it."""
        return not self.owner and self._text not in self._program.argv

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        program, argv = self._program, invocation.argv
        if self.name in OPTIONS:
            assert isinstance(value, int)
            if self.name == "threads" and not value:
                # Within a word, a count cannot be left out.
                value = 0 if self.owner else program.threads
            argv = arguments.with_option(argv, self.name, value, program.flags)
        elif self.name == DTYPE:
            spelled = arguments.spelled(str(value), self._flag, program.script.texts())
            argv = arguments.filled(argv, {self._text: spelled})
        else:
            argv = arguments.filled(argv, {self._text: value})
        return replace(invocation, argv=argv)

    def leave_out(self, invocation: Invocation) -> Invocation:
        """So that the script uses its own value. Within a longer word, it stays."""
        return replace(invocation, argv=arguments.without(invocation.argv, [self._text]))
