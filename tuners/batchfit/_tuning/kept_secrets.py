"""Keeps the secrets of the latest local jobs, encrypted, so that their report files can resume."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path

from batchfit import _home
from batchfit._descriptor.spec import Spec
from batchfit._reports.files import read_report
from batchfit._secrets.arguments import mask_arguments
from batchfit._secrets.sealing import seal, unseal

_MOST_KEPT = 50


def keep(spec: Spec) -> None:
    """Where nothing can be written, resuming asks for the arguments again."""
    with contextlib.suppress(OSError):
        for file in _oldest_first(_home.home() / "reports"):
            _mask_kept_report(file)
    _keep(spec)


def recall(spec: Spec) -> list[str]:
    """The arguments that this script was last given here, if they differ only in their secrets."""
    with contextlib.suppress(OSError, ValueError, ImportError):
        return unseal(_file(spec).read_text())
    return []


def _keep(spec: Spec) -> None:
    if mask_arguments(spec.model.argv) == spec.model.argv:
        return
    with contextlib.suppress(OSError, ImportError):
        _home.write_private(file := _file(spec), seal(spec.model.argv))
        for old in _oldest_first(file.parent)[:-_MOST_KEPT]:
            old.unlink()


def _mask_kept_report(file: Path) -> None:
    """An earlier release kept reports with their secrets. The file keeps its age."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        argv = json.loads(file.read_bytes())["spec"]["model"]["argv"]
        if mask_arguments(argv) != argv:
            report, times = read_report(file), file.stat()
            _keep(report.spec._with_secrets())
            _home.write_private(file, report.model_dump_json())
            os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns)


def _file(spec: Spec) -> Path:
    """A report can name no other script, folder or argument, and still get the secrets."""
    job = [spec.root, spec.interpreter, spec.model.source, spec._masked().model.argv]
    return _home.home() / "secrets" / hashlib.sha256(json.dumps(job).encode()).hexdigest()
