"""Guards the trials of a job that runs the user's own program: a script or a live trainer."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from batchfit._process.protection.caches import caches, compiler_cache
from batchfit._process.protection.choosing import choose
from batchfit._process.protection.keeping import Keeping
from batchfit._process.protection.messages import Observations
from batchfit._process.protection.programs import UsersProgram, program_of
from batchfit._process.protection.supervisor import Supervisor
from batchfit._scratch import remove, scratch_folder
from batchfit_probe.guard import marks
from batchfit_probe.guard.mirror import Mirror
from batchfit_probe.guard.mirror_view import absolute_path_in, names_folder
from batchfit_probe.guard.plan import OVERLAY, GuardPlan
from batchfit_probe.guard.system import exchange
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure

# A socket's path may have about 100 characters, and libraries put theirs under TMPDIR.
_LONGEST_TEMPORARY_PATH = 60


@contextlib.contextmanager
def protecting(job: Job) -> Iterator[Protection | None]:
    """None for a job whose steps are batchfit's own.

    Raises:
        JobError: This system has no guard, and the job does not allow running without one.
    """
    if (program := program_of(job)) is None:
        yield None
        return
    with contextlib.ExitStack() as stack:
        protection = Protection(job, program, stack)
        stack.callback(protection.kept.add_to_real_caches)
        yield protection


class Protection:
    """Gives each probe an empty place for its writes, so that each begins from the user's files."""

    def __init__(self, job: Job, program: UsersProgram, stack: contextlib.ExitStack) -> None:
        """`stack` takes its temporary folders."""
        project, root = program.folders, program.folders[0]
        variables = compiler_cache() | dict(os.environ) | program.environment
        named = [path for word in job["model"]["argv"] if (path := _named_by(word, root))]
        # A variable such as HF_HUB_CACHE may name a folder that holds the program's outputs too.
        own = [
            cache
            for cache in caches(variables, root)
            if not any(path.is_relative_to(cache.folder) for path in project)
            and not any(cache.folder in path.parents for path in named)
        ]
        plan = GuardPlan(
            OVERLAY,
            str(stack.enter_context(scratch_folder())),
            project=list(map(str, project)),
            named=list(map(str, named)),
            caches=[str(cache.folder) for cache in own],
        )
        plan = choose(plan, job["allow_unprotected_files"])
        environment = (
            {} if plan.method == OVERLAY else _pointing_into_mirror(plan, variables, stack)
        )
        self.plan = replace(plan, environment=environment, allow_uploads=job["allow_uploads"])
        self.kept = Keeping(self.plan, own)
        self.observations = Observations(self.plan)
        self._supervisor: Supervisor | None = None
        self._is_open = False
        self.plan.trial.mkdir()
        self._empty()

    @property
    def name(self) -> Literal["overlay", "mirror", "unprotected"]:
        """For the report's `file_guard`."""
        if self.plan.method == OVERLAY:
            return "overlay"
        return "mirror" if self.plan.is_enforced else "unprotected"

    def begin(self) -> None:
        """Before a probe is told to enter the guard."""
        plan, self._is_open = self.plan, True
        if plan.method != OVERLAY:
            mirror = Mirror(plan)
            for folder in map(Path, plan.project):
                mirror.fill(folder, however_large=True)
            for folder in map(Path, plan.named):
                mirror.fill(folder)
            for value in plan.environment.values():
                if not (original := plan.original(Path(value))).is_relative_to(plan.folder):
                    mirror.reach(original)
            self.kept.show_in(mirror)
        marks.mark(plan, marks.STARTED)

    def supervise(self, listener: int) -> None:
        os.set_inheritable(listener, False)
        self._supervisor = Supervisor(self.plan, listener)

    def end(self) -> None:
        """Once the probe is gone."""
        if self._supervisor:
            self._supervisor.close()
        was_open, self._is_open, self._supervisor = self._is_open, False, None
        if was_open:
            self.observations.read_journal()
            self.kept.collect()
            self._empty()

    def explain(self, failure: Failure) -> None:
        """Adds the guard's part in it, as the last paragraph."""
        self.observations.read_journal()
        self.observations.read_output(f"{failure.message}\n{failure.traceback}")
        # The user knows a file by its own path.
        top = f"{self.plan.mirror}/" if self.plan.method != OVERLAY else "/"
        failure.message = failure.message.replace(top, "/")
        failure.traceback = failure.traceback and failure.traceback.replace(top, "/")
        text = self.observations.explanation(f"{failure.message}\n{failure.traceback}")
        if text and failure.status in ("error", "crashed", "timeout"):
            cause = failure.message.removesuffix(f"\n\n{text}")
            failure.message = f"{cause}\n\n{text}"

    def _empty(self) -> None:
        """In one step, since a probe that is still importing its framework may look at HOME."""
        spare = replace(self.plan, folder=f"{self.plan.folder}/next")
        for folder in (spare.layers, spare.temporary):
            folder.mkdir(parents=True, exist_ok=True)
        if self.plan.method != OVERLAY:
            Mirror.start(spare.mirror)
        exchange(spare.trial, self.plan.trial)
        remove(spare.folder)


def _named_by(word: str, root: Path) -> Path | None:
    """An absolute path in an argument, or a relative one that leads out of the project."""
    value = word.rpartition("=")[2]
    path = absolute_path_in(word) or (root / value if value.startswith("../") else None)
    return Path(os.path.realpath(path)) if path else None


def _pointing_into_mirror(
    plan: GuardPlan, variables: dict[str, str], stack: contextlib.ExitStack
) -> dict[str, str]:
    temporary = plan.temporary
    if len(bytes(temporary)) > _LONGEST_TEMPORARY_PATH:
        temporary = stack.enter_context(scratch_folder(Path("/tmp"))) / "tmp"
        temporary.symlink_to(plan.temporary)
    folders = {"HOME": str(Path.home())} | variables
    moved = {n: str(plan.place(Path(v))) for n, v in folders.items() if names_folder(n, v)}
    return moved | {"TMPDIR": str(temporary)}
