"""Applies an answer's patch to the files that it was measured on."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from batchfit._errors import BatchfitError
from batchfit._patches import hunks
from batchfit._patches.patching import patched
from batchfit._patches.writing import replace_all
from batchfit._records.recommendation import Recommendation
from batchfit._records.report import ReportRecord
from batchfit._render.patches import command_lines
from batchfit._render.progress import printable
from batchfit._secrets.arguments import mask_command
from batchfit_probe.project.files import is_pattern, is_unchanged

# The patch was measured together with these. Data may differ, as it will on another machine.
_CODE_AND_SETTINGS = (".py", ".ipynb", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin")
_MOST_NAMED = 5
_WITH_ROOT = "name the project's folder with --root (`root=` in Python)"
_OUTCOMES = {
    "applied": "Changed {}.",
    "already_applied": "The patch is already applied to {}.",
    "nothing_to_apply": "There is nothing to apply: this answer changes no file.",
}


@dataclass(frozen=True, repr=False)
class Applied:
    """What `Report.apply` did. `files` are those of the patch, and `command` runs the script from
    the present folder."""

    outcome: Literal["applied", "already_applied", "nothing_to_apply"]
    files: list[Path]
    command: str | None

    def __str__(self) -> str:
        return self._words(self.command)

    def __repr__(self) -> str:
        """A notebook saves it, so it has no secrets."""
        return self._words(self.command and mask_command(self.command))

    def _words(self, command: str | None) -> str:
        here = Path.cwd()
        names = (
            file.relative_to(here) if file.is_relative_to(here) else file for file in self.files
        )
        sentence = _OUTCOMES[self.outcome].format(", ".join(map(str, names)))
        lines = [f"{sentence} Run:\n", *(line.text for line in command_lines(command))]
        return printable("\n".join(lines) if command else sentence)


def apply(report: ReportRecord, root: str | os.PathLike[str] | None, device: str | None) -> Applied:
    best = _answer(report, device)
    given = os.fspath(report.spec.root if root is None else root).replace("\0", "")
    folder = Path(os.path.realpath(os.path.expanduser(given)))  # noqa: PTH111 - it never raises
    if not best.patch:
        return Applied("nothing_to_apply", [], _command(report, best, folder))
    try:
        files = hunks.read(best.patch)
    except ValueError as error:
        fix = "use the report as batchfit wrote it"
        raise BatchfitError(f"the patch cannot be applied: {error}; {fix}") from None
    _check_folder(folder, list(files), root is not None)
    paths = {name: _inside(folder, name) for name in files}
    if len(set(paths.values())) < len(paths):
        raise BatchfitError("the patch changes one file under two names; edit that file by hand")
    digests = report.workload.files if report.workload else {}
    try:
        contents = _new_contents(folder, paths, files, digests)
        replace_all(contents)
    except OSError as error:
        cause = f"{error.filename} cannot be changed ({error.strerror})"
        raise BatchfitError(f"{cause}, so no file was; mend that, and apply again") from None
    command = _command(report, best, folder)
    return Applied("applied" if contents else "already_applied", list(paths.values()), command)


def _answer(report: ReportRecord, device: str | None) -> Recommendation:
    if (best := report.recommendation) is None:
        raise BatchfitError("this job ended without an answer, so there is no patch; tune again")
    if device:
        answers = report.devices or [best]
        if not (own := [one for one in answers if device in (one.device, one.device_name)]):
            known = ", ".join(f"{one.device} ({one.device_name})" for one in answers)
            raise BatchfitError(f"this job has no answer for {device}; name one of {known}")
        best = own[0]
    if best.verdict == "inconclusive":
        fix = "give it more time with `batchfit tune --resume`"
        raise BatchfitError(f"this search was inconclusive, so there is nothing to apply; {fix}")
    return best


def _check_folder(folder: Path, names: list[str], is_given: bool) -> None:
    if not os.path.isdir(folder):  # noqa: PTH112 - it never raises
        where = folder if is_given else f"the job ran in {folder}, which"
        raise BatchfitError(f"{where} is no folder on this machine; {_WITH_ROOT}")
    if not is_given and folder != Path.cwd() and all(map(os.path.isfile, names)):
        cause = f"the job ran in {folder}, but this folder has {names[0]} too"
        raise BatchfitError(f"{cause}; {_WITH_ROOT}")


def _inside(folder: Path, name: str) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder) or ".git" in path.relative_to(folder).parts:
        fix = "make the change there by hand"
        raise BatchfitError(f"{name} is a link to {path}, outside the project's files; {fix}")
    if not os.path.isfile(path):  # noqa: PTH113 - it never raises
        raise BatchfitError(f"{folder} has no file {name}; restore it, or {_WITH_ROOT}")
    return path


def _new_contents(
    folder: Path,
    paths: Mapping[str, Path],
    files: Mapping[str, Sequence[hunks.Hunk]],
    digests: Mapping[str, str],
) -> dict[Path, bytes]:
    """Of the files that do not have their change yet."""
    contents, changed = {}, []
    for name, path in paths.items():
        content, digest = path.read_bytes(), digests.get(name)
        if _is_as_measured(patched(content, [hunk.reversed() for hunk in files[name]]), digest):
            continue
        if _is_as_measured(content, digest) and (new := patched(content, files[name])) is not None:
            contents[path] = new
        else:
            changed.append(name)
    if contents or changed:
        changed += [
            name
            for name, digest in digests.items()
            if _is_other_code(folder, name, paths) and not is_unchanged(folder / name, digest)
        ]
    if changed:
        more = f" and {len(changed) - _MOST_NAMED} more" if len(changed) > _MOST_NAMED else ""
        subject = f"{', '.join(changed[:_MOST_NAMED])}{more} {'have' if changed[1:] else 'has'}"
        fix = "tune again, or make the changes by hand"
        raise BatchfitError(f"{subject} changed since the job, so nothing was applied; {fix}")
    return contents


def _is_as_measured(content: bytes | None, digest: str | None) -> bool:
    """Without a digest, the patch's own lines are all that there is to check."""
    if content is None or digest is None:
        return content is not None
    with tempfile.NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return is_unchanged(Path(file.name), digest)


def _is_other_code(folder: Path, name: str, paths: Mapping[str, Path]) -> bool:
    if not name.endswith(_CODE_AND_SETTINGS) or is_pattern(name) or "\0" in name:
        return False
    path = Path(os.path.realpath(folder / name))
    return path.is_relative_to(folder) and path not in paths.values()


def _command(report: ReportRecord, best: Recommendation, folder: Path) -> str | None:
    if not best.command:
        return None
    line = best.command.removeprefix(f"cd {shlex.quote(report.spec.root)} && ")
    return line if folder == Path.cwd() else f"cd {shlex.quote(str(folder))} && {line}"
