"""A script's answer for reading: its patch, how to apply that, and its command."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import dataclass

from batchfit._records.recommendation import Recommendation
from batchfit._render.facts import Line
from batchfit._secrets.finding import MASK

_LONGEST_LINE, _AHEAD_OF_A_CHANGE = 200, 80
_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_MASKED = (
    f"{MASK} stands for what may be a secret. `git apply` cannot take this patch; batchfit "
    "applies it, and leaves those values as they are."
)
_SHORTENED = "Long lines are shortened here, and are whole in the patch."


@dataclass(frozen=True)
class ShownPatch:
    """`text` is the patch itself, and `lines` are safe to show."""

    text: str
    lines: list[Line]
    notes: list[str]
    is_for_git: bool


def shown_patch(best: Recommendation | None) -> ShownPatch | None:
    """An inconclusive search has nothing to apply."""
    if not best or not best.patch or best.verdict == "inconclusive":
        return None
    whole = [line.removesuffix("\r") for line in best.patch.removesuffix("\n").split("\n")]
    short = _shortened(whole)
    lines = [
        Line(_harmless(text), _style(line, previous, following))
        for text, line, previous, following in zip(
            short, whole, ["", *whole], [*whole[1:], ""], strict=False
        )
    ]
    is_masked = MASK in best.patch
    notes = [_MASKED] * is_masked + [_SHORTENED] * (short != whole)
    return ShownPatch(best.patch, lines, notes, not is_masked)


def patch_lines(best: Recommendation | None, apply: str, most: int | None = None) -> list[Line]:
    """For a terminal. `apply` is the call that applies it; beyond `most` lines it is cut."""
    if (patch := shown_patch(best)) is None:
        return []
    lines = [Line(f"    {line.text}".rstrip(), line.style) for line in patch.lines[:most]]
    if hidden := len(patch.lines) - len(lines):
        lines.append(Line(f"    ... and {hidden} more lines", "dim"))
    notes = (Line(note, "dim") for note in patch.notes)
    return [*lines, *notes, Line(""), Line(_next_step(best, apply))]


def command_lines(command: str | None) -> list[Line]:
    if not command:
        return []
    lines = [Line(f"    {command}", "bold green")]
    if MASK in command:
        lines.append(Line(f"Put your token or password in place of {MASK}.", "dim"))
    return lines


def markdown_blocks(best: Recommendation | None, apply: str) -> list[str]:
    if (patch := shown_patch(best)) is None:
        return []
    text = "".join(f"{line.text}\n" for line in patch.lines)
    # Only a fence as long as its first can end the block.
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", text)])))
    sentences = " ".join([*patch.notes, _next_step(best, apply)])
    return [f"{fence}diff\n{text}{fence}\n", f"{sentences}\n"]


def _next_step(best: Recommendation | None, apply: str) -> str:
    return f"Apply this patch with `{apply}`" + (
        ", and then run:" if best and best.command else "."
    )


def _style(line: str, previous: str, following: str) -> str:
    pairs = ((previous, line), (line, following))
    is_header = any(one.startswith("--- ") and other.startswith("+++ ") for one, other in pairs)
    return "bold" if is_header else _STYLES.get(line[:1], "")


def _harmless(line: str) -> str:
    """Nothing in it steers a terminal, ends the line, or turns the text around."""
    line = line[:1] + line[1:].removeprefix("\ufeff")
    return "".join(c if c.isprintable() or c == "\t" else "?" for c in line)


def _shortened(lines: list[str]) -> list[str]:
    """A long line is shown from just ahead of where it differs from the one that it replaces."""
    starts = [0] * len(lines)
    signs = "".join(line[:1] or " " for line in lines)
    for run in re.finditer(r"(-++)\\?(\+*+)", signs):
        for old, new in zip(range(*run.span(1)), range(*run.span(2)), strict=False):
            same = os.path.commonprefix([lines[old][1:], lines[new][1:]])  # noqa: RUF071
            starts[old] = starts[new] = max(0, len(same) - _AHEAD_OF_A_CHANGE)
    return list(itertools.starmap(_part, zip(lines, starts, strict=True)))


def _part(line: str, start: int) -> str:
    if len(line) <= _LONGEST_LINE:
        return line
    end = start + _LONGEST_LINE
    return line[0] + "..." * bool(start) + line[start + 1 : end] + "..." * (end < len(line))
