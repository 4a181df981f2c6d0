"""The options that a script has settings for, and whether they took effect."""

from __future__ import annotations

from collections.abc import Mapping

from batchfit._descriptor.spec import Spec
from batchfit._process.settings.base import Setting
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import does_not_apply
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import FirstSteps


class ScriptOptions:
    """batchfit cannot switch one on in a loop that is not its own."""

    def __init__(self, settings: Mapping[str, Setting]) -> None:
        self._settings = settings
        self._always_on: set[str] = set()

    def to_try(self, spec: Spec, trains: bool) -> list[str]:
        own = [name for name in OPTIONS if name in self._settings]
        asked = own if spec.options in ("auto", []) else spec.options
        return [name for name in asked if trains or not OPTIONS[name].needs_training]

    def require(self, first: FirstSteps, on: Mapping[str, bool | int]) -> None:
        # Whether a compiled model saves memory cannot be seen.
        self._always_on |= {n for n in first.options if n not in on and not OPTIONS[n].saves_memory}
        for name in on:
            flag = self._settings[name].where
            if name in self._always_on:
                raise does_not_apply(f"the script uses it also when {flag} is off")
            if name not in first.options:
                raise Failure(
                    "unsupported", f"{flag} took no effect: {OPTIONS[name].without_effect}"
                )
