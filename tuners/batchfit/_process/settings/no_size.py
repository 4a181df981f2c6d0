"""Why a program that runs has no batch size that could be changed."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator

from batchfit._process.settings import finding
from batchfit._process.settings.base import KnownProgram
from batchfit._process.sources.python_literals import name_of
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import FirstSteps

_MOST_FORMULAS = 3


def why_no_size(program: KnownProgram, first: FirstSteps, has_tried: bool) -> str | None:
    """None where the program shows no cause. `has_tried` says that some number might have been
    the size."""
    named = by_name.batch_candidates(finding.places(program), program.trains)
    # Where it is computed, a flag of the same name holds 0 until then.
    if any(by_name.count_of(place) for place in named):
        return None
    if formulas := list(_formulas(program))[:_MOST_FORMULAS]:
        return "\n".join(
            [
                f"the batch size, {first.batch_size}, is no setting of its own, but is computed:",
                *formulas,
                "Those values also change what is trained, so they are left alone. To tune the "
                "batch size, give it a constant or flag that nothing else follows.",
            ]
        )
    if first.lengths[0] or not first.shapes or has_tried or program.files.unusable:
        return None
    return (
        f"each step runs the model on an input of shape {first.shapes[0]}, which no loader "
        "feeds and no number in the program sets. A program that trains on all of its data at "
        "once has no batch size to tune. If it does have one, keep that in a constant or a flag."
    )


def _formulas(program: KnownProgram) -> Iterator[str]:
    for file in program.files.python:
        for node in ast.walk(file.tree):
            if isinstance(node, ast.Assign) and by_name.names_batch(name_of(node.targets[0])):
                parts = (part for part in ast.walk(node.value) if isinstance(part, ast.BinOp))
                if any(isinstance(part.op, ast.Mult | ast.Div | ast.FloorDiv) for part in parts):
                    line = file.shown_line(file.span(node)[0])
                    yield f"  {file.name}:{line}: {textwrap.shorten(ast.unparse(node), 100)}"
