"""Puts a wrapper in front of each program that can upload: first on PATH, and in subprocess."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchfit_probe.guard.network.gate import Gate
from batchfit_probe.guard.network.programs.commands import GO_ON, PROGRAMS
from batchfit_probe.hooks import after_import, wrap

_CHECK = (
    "import pickle, sys; sys.path.append(sys.argv[1]); "
    "from batchfit_probe.guard.network.programs.commands import check; "
    "sys.exit(check(pickle.loads(bytes.fromhex(sys.argv[2])), sys.argv[3], sys.argv[4:]))"
)
# Takes the real program and its arguments. A version manager's shim searches PATH again, and
# must not find the wrapper there.
_RUN = """#!/bin/sh
case "${{1##*/}} $*" in
  git\\ *push*) ;;
  git\\ *) exec "$@" ;;
esac
{check} "$@"
status=$?
[ $status = {go_on} ] || exit $status
PATH=${{PATH#{folder}:}}
exec "$@"
"""
_RUNNER = "batchfit-run"


def guard_programs(gate: Gate, scratch: Path) -> None:
    if gate.allows_all or os.name != "posix":
        return
    folder = scratch / "upload-wrappers"
    path = [entry for entry in os.get_exec_path() if entry != str(folder)]
    if not (folder / _RUNNER).exists():  # the trial's first process writes them for all
        _write_wrappers(gate, folder, os.pathsep.join(path))
    os.environ["PATH"] = os.pathsep.join([str(folder), *path])

    def popen(original: Any, process: Any, args: Any, *rest: Any, **keys: Any) -> None:
        """For a program that is named by its path, or looked up on a PATH of the caller's own."""
        real = None
        if isinstance(args, list | tuple) and not (keys.get("shell") or keys.get("executable")):
            real = _unwrapped(args, keys.get("env"), folder)
        command = ["/bin/sh", str(folder / _RUNNER), real, *args[1:]] if real else args
        original(process, command, *rest, **keys)
        if real:
            process.args = args  # for the script's error messages

    after_import("subprocess", lambda module: wrap(module.Popen, "__init__", popen))


def _unwrapped(args: Sequence[Any], environment: Any, folder: Path) -> str | None:
    if not args or Path(program := os.fsdecode(args[0])).name not in PROGRAMS:
        return None
    import shutil

    found = shutil.which(program, path=os.pathsep.join(os.get_exec_path(environment)))
    return found if found and Path(found).parent != folder else None


def _write_wrappers(gate: Gate, folder: Path, path: str) -> None:
    import pickle
    import shutil

    folder.mkdir(parents=True, exist_ok=True)
    for name in PROGRAMS:
        # A program that is not installed gets none, so that the script still finds it missing.
        if real := shutil.which(name, path=path):
            command = shlex.join([str(folder / _RUNNER), str(Path(real).absolute())])
            _write(folder / name, f'#!/bin/sh\nexec {command} "$@"\n')
    packages = str(Path(__file__).parents[4])
    check = [sys.executable, "-I", "-S", "-B", "-c", _CHECK, packages, pickle.dumps(gate).hex()]
    script = _RUN.format(check=shlex.join(check), go_on=GO_ON, folder=shlex.quote(str(folder)))
    _write(folder / _RUNNER, script)


def _write(file: Path, script: str) -> None:
    """Another process may be about to run it, so it appears whole or not at all."""
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.write_text(script)
    draft.chmod(0o755)
    draft.replace(file)
