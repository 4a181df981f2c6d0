"""Sees whether a script's steps run with the options that its arguments set."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import Loader, Parts


class WatchedOptions:
    """It watches from its making until `in_effect`."""

    def __init__(self, values: Mapping[str, bool | int], framework: str) -> None:
        kinds = (OPTIONS[name] for name in values if framework in OPTIONS[name].frameworks)
        self._options, self._framework = [kind(values[kind.name]) for kind in kinds], framework
        self._watching = contextlib.ExitStack()
        for option in self._options:
            self._watching.enter_context(option.watching(framework, bool(values.get("compile"))))

    def in_effect(self, models: list[Any], loader: Loader | None) -> list[str]:
        self._watching.close()
        parts = Parts(self._framework, models, loader=loader)
        return [option.name for option in self._options if option.took_effect(parts)]
