"""A trial's options, as every display names them."""

from __future__ import annotations

from collections.abc import Mapping

from batchfit_probe.options import OPTIONS


def option_words(options: Mapping[str, bool | int]) -> list[str]:
    """As people read them, in the order in which they are tried: `channels_last`, `threads=4`."""
    names = dict.fromkeys([*(name for name in OPTIONS if name in options), *options])
    return [name if options[name] is True else f"{name}={options[name]}" for name in names]
