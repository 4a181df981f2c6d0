"""The diff of the files that an answer changes."""

from __future__ import annotations

import bisect
import difflib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from batchfit._patches.hunks import Hunk, check_name, write
from batchfit._patches.patching import as_lines, patched
from batchfit._secrets.finding import Span, masked
from batchfit._secrets.sources import in_source

# As JSON. A report holds a patch once more than it has devices, and a service takes 4 MiB.
MOST_BYTES = 2**20
_CONTEXT, _LONGEST_CONTEXT_LINE = 3, 400
# A notebook may hold megabytes of images and logs. Secrets are sought in the shorter lines that
# lie this near to a change.
_LONGEST_SEARCHED_LINE, _SEARCHED_LINES = 4096, 1000
_TRIPLE_QUOTES = re.compile(r"""(?:\\?"){3}|'{3}""")
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class _Change(NamedTuple):
    """The indexes of the lines that go, and of those that come."""

    old: range
    new: range


def unified_diff(name: str, before: bytes, after: bytes) -> str:
    """`name` is the file's path from the root. The diff is empty if nothing changes.

    Its context stops short of secrets. One in a line that git needs is masked, and then only
    `patched` can apply the diff.

    Raises:
        ValueError: No patch can hold the change. The message says why, as a clause.
    """
    if before == after:
        return ""
    check_name(name := PurePosixPath(name).as_posix())
    old, new = as_lines(before), as_lines(after)
    changes = list(_changes(old, new))
    needed = {index for change in changes for index in _needed(change, len(old))}
    added = {index for change in changes for index in change.new}
    for lines, indexes in ((old, needed), (new, added)):
        if bad := [index for index in indexes if _NOT_TEXT.search(lines[index])]:
            raise ValueError(f"line {min(bad) + 1} of {name} is not UTF-8; save the file as UTF-8")
    _check_size(name, "".join([*(old[i] for i in needed), *(new[i] for i in added)]))
    shown_old, shown_new = _masked(name, old, needed), _masked(name, new, added)

    def may_show(index: int) -> bool:
        line = old[index]
        is_plain = len(line) <= _LONGEST_CONTEXT_LINE and not _NOT_TEXT.search(line)
        return index in needed or (is_plain and line == shown_old[index])

    hunks: list[Hunk] = []
    position = 0
    for change, limit in zip(changes, [*(c.old.start for c in changes[1:]), len(old)], strict=True):
        ahead = range(change.old.start - 1, position - 1, -1)[:_CONTEXT]
        leading = list(itertools.takewhile(may_show, ahead))[::-1]
        trailing = list(itertools.takewhile(may_show, range(change.old.stop, limit)[:_CONTEXT]))
        if not hunks or change.old.start - len(leading) > position:
            hunks.append(Hunk(change.old.start - len(leading), change.new.start - len(leading), []))
        hunks[-1].lines.extend(f" {shown_old[index]}" for index in leading)
        hunks[-1].lines.extend(f"-{shown_old[index]}" for index in change.old)
        hunks[-1].lines.extend(f"+{shown_new[index]}" for index in change.new)
        hunks[-1].lines.extend(f" {shown_old[index]}" for index in trailing)
        position = change.old.stop + len(trailing)
    if patched(before, hunks) != after:
        raise ValueError(f"the change to {name} cannot be written without what may be a secret")
    _check_size(name, patch := write(name, hunks))
    return patch


def _changes(old: Sequence[str], new: Sequence[str]) -> Iterator[_Change]:
    # Matching takes quadratic time, so it gets only what lies between the equal ends.
    start = _common(old, new)
    end = _common(reversed(old[start:]), reversed(new[start:]))
    matcher = difflib.SequenceMatcher(
        None, old[start : len(old) - end], new[start : len(new) - end]
    )
    for tag, a, b, c, d in matcher.get_opcodes():
        if tag != "equal":
            yield _Change(range(start + a, start + b), range(start + c, start + d))


def _common(one: Iterable[str], other: Iterable[str]) -> int:
    pairs = zip(one, other, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _needed(change: _Change, length: int) -> range:
    """git takes a hunk without a line after it to be at the file's end, and cannot place one that
    has no old line."""
    start = min(change.old.start, max(0, length - 1))
    return range(start, min(change.old.stop + 1, length))


def _masked(name: str, lines: Sequence[str], needed: set[int]) -> list[str]:
    near = {index // _SEARCHED_LINES + step for index in needed for step in (-1, 0, 1)}

    def is_searched(index: int, line: str) -> bool:
        if len(line) > _LONGEST_SEARCHED_LINE:
            return index in needed
        # Quotes further off say what is code here.
        return index // _SEARCHED_LINES in near or bool(_TRIPLE_QUOTES.search(line))

    searched = [line if is_searched(index, line) else "\n" for index, line in enumerate(lines)]
    starts = [0, *itertools.accumulate(map(len, searched))]
    by_line: dict[int, list[Span]] = {}
    for span in in_source("".join(searched), name):
        first = bisect.bisect_right(starts, span.start) - 1
        for index in range(first, bisect.bisect_left(starts, span.end)):
            # A line keeps its indentation and its ending.
            line = searched[index]
            start = max(span.start - starts[index], len(line) - len(line.lstrip()))
            end = min(span.end - starts[index], len(line.rstrip()))
            by_line.setdefault(index, []).extend([Span(start, end)] if start < end else [])
    return [masked(line, by_line[i]) if i in by_line else line for i, line in enumerate(lines)]


def _check_size(name: str, text: str) -> None:
    if len(json.dumps(text)) > MOST_BYTES:
        raise ValueError(
            f"the lines that change in {name} are too long for a report, which takes a patch of "
            f"{MOST_BYTES // 2**20} MiB; save the file with indentation, or without its outputs"
        )
