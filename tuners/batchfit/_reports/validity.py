"""Whether earlier measurements hold for a descriptor here and now. Lookups and resuming share
these checks. None of them runs a user's code."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path

from batchfit._descriptor.spec import Spec
from batchfit._records.environment import Device
from batchfit._reports.resources import Reason
from batchfit._reports.values import shown
from batchfit_probe.project.files import is_unchanged
from batchfit_probe.project.packages import installed, search_path

_REVISION_SECONDS = 60
_MOST_FILES_NAMED = _MOST_PACKAGES_NAMED = 3


def device_changes(then: Device, now: Device) -> Iterator[Reason]:
    if (then.kind, then.name) != (now.kind, now.name):
        message = f"It was measured on {then.kind} ({then.name}), not on {now.kind} ({now.name})."
        yield Reason(code="device", key="device", message=message)
    before, after = (f"{device.framework} {device.framework_version}" for device in (then, now))
    if before != after:
        message = f"It was measured with {before}, not with {after}."
        yield Reason(code="framework", key="framework", message=message)
    is_cpu = then.kind == now.kind == "cpu"
    if is_cpu and then.threads and now.threads and then.threads != now.threads:
        message = f"The CPU threads were {then.threads} then, and are {now.threads} now."
        yield Reason(code="threads", message=message)


def readable(origin: str, allowed: Sequence[Path] | None) -> Sequence[Path] | None:
    """The service's own probe has read what its report names. A published one can name any file."""
    return None if origin == "service" else allowed


def file_changes(
    root: Path, files: Mapping[str, str], allowed: Sequence[Path] | None
) -> Iterator[Reason]:
    """`allowed` are a service's code folders, outside which nothing is read."""
    changed = [name for name in files if not _is_as_recorded(root / name, files[name], allowed)]
    if changed:
        more = len(changed) - _MOST_FILES_NAMED
        names = ", ".join(map(shown, changed[:_MOST_FILES_NAMED]))
        names += f" and {more} more" if more > 0 else ""
        message = f"Changed or out of reach since it was measured: {names}."
        yield Reason(code="file_changed", message=message)


def _is_as_recorded(file: Path, recorded: str, allowed: Sequence[Path] | None) -> bool:
    with contextlib.suppress(OSError, ValueError):
        path = Path(os.path.realpath(file))
        if allowed is None or path.name == "METADATA" or any(map(path.is_relative_to, allowed)):
            return is_unchanged(path, recorded)
    return False


def package_changes(
    spec: Spec,
    packages: Mapping[str, str],
    folders: Mapping[str, str] | None = None,
    on_node: Mapping[str, str] | None = None,
) -> Iterator[Reason]:
    """At most one reason, which names the packages that now have another version.

    Args:
        packages: A workload's `packages`.
        folders: Its `package_folders`. Without them, a package that the script found through a
            `sys.path` entry of its own counts as removed.
        on_node: Where jobs run on another machine, the versions in that machine's own Python.
            Its other environments cannot be seen from here, and are taken to be unchanged.
    """
    usual = installed(search_path(spec.interpreter)) if packages and on_node is None else {}
    in_folder = functools.cache(lambda folder: installed([Path(spec.root, folder)]))
    changes = []
    for name, then in packages.items():
        folder = (folders or {}).get(name)
        if on_node is None or (folder and not Path(folder).is_absolute()):
            package = (in_folder(folder) if folder else usual).get(name)
            now = package.version() if package else None
        else:
            now = then if folder or spec.interpreter else on_node.get(name)
        if now != then:
            state = f"now {now[:40]}" if now else "not installed now"
            changes.append(f"{name[:80]} {then[:40]} ({state})")
    if changes:
        more = len(changes) - _MOST_PACKAGES_NAMED
        names = ", ".join(changes[:_MOST_PACKAGES_NAMED])
        names += f" and {more} more that changed" if more > 0 else ""
        yield Reason(code="package", message=f"It was measured with {names}.")


def revision_changes(spec: Spec, repository: str | None, revision: str | None) -> Iterator[Reason]:
    if not repository:
        return
    asked, minute = spec.model.args.get("revision"), int(time.monotonic() / _REVISION_SECONDS)
    now = _hub_revision(repository, str(asked) if asked else None, minute)
    if now != revision:
        state = f"is at {now[:8]} now" if now else "cannot be checked now"
        message = f"{repository} was at revision {str(revision)[:8]}, and {state}."
        yield Reason(code="revision", key="model.source", message=message)


@functools.lru_cache(maxsize=1024)
def _hub_revision(repository: str, asked: str | None, _minute: int) -> str | None:
    """The commit that a job would get now: the hub's, or without a network the cached one."""
    with contextlib.suppress(Exception):  # no client, no such repository, or nothing cached
        hub = import_module("huggingface_hub")
        return Path(hub.hf_hub_download(repository, "config.json", revision=asked)).parent.name
    return None
