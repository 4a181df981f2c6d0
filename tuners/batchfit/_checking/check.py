"""Did the working tree get slower or larger than a revision?"""

from __future__ import annotations

import contextlib
import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchfit._analysis.alternation import LEAST_ROUNDS, changes_in
from batchfit._analysis.changes import Thresholds, verdict_of
from batchfit._checking.copies import Copy, commit_of, repository_of
from batchfit._checking.environment import STEADY_HEAP
from batchfit._checking.rounds import Rounds, TooShort
from batchfit._checking.side import Side, SideError
from batchfit._descriptor.fixed_size import with_fixed_size
from batchfit._descriptor.spec import Spec
from batchfit._errors import BatchfitError, SpecError
from batchfit._platform import require_posix
from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from batchfit._process.git import Checkout, checkout_of
from batchfit._records.changes import Change, Difference
from batchfit._render import diffs
from batchfit._render.progress import Progress
from batchfit._reports.differences import differences
from batchfit._reports.regression import Diff, thresholds_of
from batchfit._scratch import scratch_folder
from batchfit._search.bench import Stop
from batchfit._tuning.following import Placement
from batchfit._tuning.interrupts import noting_interrupts
from batchfit._tuning.preflight import preflight
from batchfit._tuning.tune import dotted
from batchfit._units import format_duration

_Source = Spec | Mapping[str, Any] | str | os.PathLike[str]


def check(
    spec: _Source | None = None,
    *,
    against: str,
    max_slowdown: float | str | None = "10%",
    max_memory_growth: float | str | None = "10%",
    argv: Sequence[str] | str | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    **keys: Any,
) -> Diff:
    """Measure a git revision and the working tree in alternation, each at its own settings.

    Example:
        >>> assert (found := check("train.py", against="main")).passed, found.summary

    Args:
        spec: A script, or a descriptor as `tune` takes it. Live objects have no revisions.
        against: A branch, a tag or a commit.
        max_slowdown: By what share throughput may fall, as `0.1` or `10%`; None for any.
        max_memory_growth: By what share peak memory may grow; None for any.
        argv: A script's arguments.
        batch_size: Run both sides at this size instead of their own.
        progress: Show each round on standard error. By default, in a terminal or a notebook.
        **keys: Descriptor keys, which override those in `spec`. `limits.time` bounds the check.

    Raises:
        BatchfitError: The descriptor or the revision cannot be used, or neither side runs.
    """
    require_posix()
    thresholds = thresholds_of(max_slowdown, max_memory_growth)
    keys = dotted(keys) | ({} if argv is None else {"model.argv": argv})
    keys = keys if batch_size is None else with_fixed_size(keys, batch_size)
    now = preflight(Spec.load({} if spec is None else spec, keys))
    now._require_secrets("write the value in its place")
    if not isinstance(now.device, str) or now.device == "all":
        raise SpecError([("device", "a check runs on one device; name it, or leave this out")])
    with (
        scratch_folder() as folder,
        Progress(f"copying {against} and the working tree", is_shown=progress) as shown,
        noting_interrupts() as interrupted,
        contextlib.ExitStack() as stack,
    ):
        clock = JobClock(now.limits.time, interrupted.is_set)
        before, after = _sides(now, against, folder)
        if isinstance(spec, str | os.PathLike):
            before.spec = _descriptor_then(Path(spec), before, keys)
        lock = stack.enter_context(contextlib.closing(DeviceLock(clock)))
        return _Check(before, after, thresholds, clock, shown).run(
            Placement(now.device), lock, stack
        )


def _sides(spec: Spec, against: str, folder: Path) -> tuple[Side, Side]:
    root = Path(spec.root)
    found = (source.find(root) for source in spec._sources().values() if source.is_local)
    files = [path.resolve() for path in found if path]
    repository = repository_of(files[0].parent if files and files[0].is_file() else root)
    commit, needed = commit_of(repository, against), [root, *files]
    # Names of one length, since a path's length moves the heap.
    then, now = (
        Copy(repository, commit, folder / "a", needed),
        Copy(repository, None, folder / "b", needed),
    )
    if not now.holds(root):
        raise SpecError([("root", f"{root} is outside {repository}; run the check from there")])
    return (
        Side(against, spec, then, Checkout(commit)),
        Side("the working tree", spec, now, checkout_of(repository)),
    )


def _descriptor_then(file: Path, side: Side, keys: Mapping[str, Any]) -> Spec:
    """A descriptor's file is a part of the revision too."""
    copy, file = side.copy, Path(os.path.realpath(file))
    if (
        file not in copy.changed
        or file.suffix in (".py", ".ipynb")
        or not copy.place(file).exists()
    ):
        return side.spec
    try:
        spec = Spec.load(copy.place(file), keys)
    except SpecError as error:
        raise SpecError(error.problems, f"{file} at {side.name}") from None
    root = copy.outward(os.path.normpath(Path(spec.root).absolute()))
    return spec.model_copy(update={"root": root, "interpreter": side.spec.interpreter})


class _Check:
    def __init__(
        self, before: Side, after: Side, thresholds: Thresholds, clock: JobClock, shown: Progress
    ) -> None:
        self._before, self._after, self._thresholds = before, after, thresholds
        self._clock, self._shown = clock, shown
        self._rounds: Rounds | None = None

    def run(self, placement: Placement, lock: DeviceLock, stack: contextlib.ExitStack) -> Diff:
        before, after = self._before, self._after
        errors: dict[Side, SideError] = {}
        with contextlib.suppress(Stop, KeyboardInterrupt):
            for side in (before, after):
                self._shown.update(f"starting {side.name}")
                try:
                    placement = side.open(placement, self._clock, lock, stack)
                except SideError as error:
                    errors[side] = error
            if not errors:
                try:
                    errors = self._alternate()
                except TooShort:
                    cause = "it ends before it can be timed; give it more epochs, steps or data"
                    return _unmeasured("undecided", f"Could not tell: {cause}.")
        if len(errors) == 2:
            raise BatchfitError(str(errors[after]))
        if before in errors:
            cause = f"Could not tell: it does not run at {before.name}; check against a revision"
            return _unmeasured("undecided", f"{cause} where it does.", errors[before])
        if after in errors:
            cause = f"Regression: it runs at {before.name}, and fails in {after.name}."
            return _unmeasured("regressed", cause, errors[after])
        return self._judged()

    def _alternate(self) -> dict[Side, SideError]:
        """Until the verdict is clear. Returns the sides that fail."""
        self._rounds = rounds = Rounds(self._before, self._after)
        try:
            while len(rounds.done) < LEAST_ROUNDS or verdict_of(self._changes()) == "undecided":
                rounds.run_one()
                if self._stray_files():
                    break
                self._shown.update(f"round {len(rounds.done)}: {diffs.brief(self._changes())}")
        except SideError as error:
            return self._with_other_side(error)
        return {}

    def _with_other_side(self, error: SideError) -> dict[Side, SideError]:
        """A mistake in the call fails both sides, and is neither's fault."""
        errors = {error.side: error}
        if error.side is self._before:
            try:
                self._after.start()
            except SideError as other:
                errors[self._after] = other
        return errors

    def _changes(self) -> list[Change]:
        done = self._rounds.done if self._rounds else []
        return list(changes_in(done, self._thresholds, self._after.device.id)) if done else []

    def _stray_files(self) -> list[Path]:
        """The working tree's own, which the revision has read in place of its version."""
        return sorted(self._before.used_files() & self._before.copy.changed)

    def _judged(self) -> Diff:
        before, after, changes = self._before, self._after, self._changes()
        count, elapsed = len(self._rounds.done) if self._rounds else 0, self._clock.elapsed()
        more = f"Give it more time, as in --time {max(1, round(self._clock.limit / 20))}m."
        if self._clock.is_cancelled():
            more = "It was interrupted."
        if count and (stray := self._stray_files()):
            cause = f"{before.name} loaded the working tree's {stray[0]}, not its own version"
            fix = "Name that file, or its folder, by a relative path."
            return _unmeasured("undecided", f"Could not tell: {cause}. {fix}")
        if count < 2:
            cause = f"{format_duration(elapsed)} were not enough for two rounds"
            return _unmeasured("undecided", f"Could not tell: {cause}. {more}")
        obstacles = [diffs.one_sided(figure) for figure in {*before.figures} ^ {*after.figures}]
        if not self._uses_changed_files() and (source := self._untracked_source()):
            cause = f"{source} is not in git, so both sides ran the same code"
            return _unmeasured("undecided", f"Could not tell: {cause}. Commit it first.")
        verdict = verdict_of(changes, obstacles)
        return Diff(
            verdict=verdict,
            summary=diffs.summary(verdict, changes, obstacles, more),
            changes=changes,
            differences=[*self._settings(), *differences(before.report(), after.report())],
            cautions=list(self._cautions()),
            rounds=count,
        )

    def _uses_changed_files(self) -> bool:
        sides = self._before, self._after
        used = {side.copy.outward(str(path)) for side in sides for path in side.used_files()}
        return not used.isdisjoint(map(str, self._before.copy.changed))

    def _untracked_source(self) -> str | None:
        """The model's or script's own file, if the revision has borrowed it."""
        spec = self._after.spec
        source = spec._sources()["model.source"]
        file = source.find(Path(spec.root)) if source.is_local else None
        is_borrowed = file and file.resolve() in self._before.copy.untracked_code
        return file.name if file and is_borrowed else None

    def _settings(self) -> Iterator[Difference]:
        then, now = (
            f"{s.point.batch_size} in {s.point.variant}" for s in (self._before, self._after)
        )
        if then != now:
            yield Difference(kind="setting", key="batch size", before=then, after=now)

    def _cautions(self) -> Iterator[str]:
        before, after = self._before, self._after
        if after.is_size_assumed:
            size = after.point.batch_size
            yield f"It has no batch size of its own, so {size} was used; set --batch-size to yours."
        if source := self._untracked_source():
            yield f"{source} is not in git, so both sides ran the same version of it."
        if not self._uses_changed_files():
            yield f"None of the files that it was seen to use has changed since {before.name}."
        is_added = not os.environ.keys() >= STEADY_HEAP.keys()
        if is_added and after.device.kind == "cpu" and platform.libc_ver()[0] == "glibc":
            yield "Both sides ran on a steadied C heap, so their rates may be above a plain run's."


def _unmeasured(verdict: Any, summary: str, error: SideError | None = None) -> Diff:
    cautions = [str(error)] if error else []
    return Diff(verdict=verdict, summary=summary, changes=[], differences=[], cautions=cautions)
