"""The lines of a snippet that switch the answer's options on."""

from __future__ import annotations

from batchfit._errors import BatchfitError
from batchfit._records.recommendation import Recommendation
from batchfit_probe.options import OPTIONS


def option_lines(best: Recommendation, target: str, compiles: bool) -> list[str]:
    """`compiles` is the descriptor's `compile`."""
    # A published report is a stranger's text, and a snippet is code to be pasted.
    if any(name not in OPTIONS or not isinstance(n, int) for name, n in best.options.items()):
        raise BatchfitError("this report has an unknown option, so there is no snippet")
    on = best.options | ({"compile": True} if compiles else {})
    return [
        line for name in OPTIONS if name in on for line in OPTIONS[name](on[name]).lines(target)
    ]


def uses_compiler(best: Recommendation, compiles: bool) -> bool:
    """For Keras, where compiling is an argument and no line of its own."""
    return compiles or "compile" in best.options
