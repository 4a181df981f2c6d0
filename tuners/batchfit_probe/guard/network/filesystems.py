"""The parts of fsspec that the hooks in HTTP, FTP, SFTP and pyarrow do not cover."""

from __future__ import annotations

import functools
import os
from typing import Any

from batchfit_probe.guard.network.gate import Destination, Gate
from batchfit_probe.hooks import after_import, wrap

_OWN_PROTOCOLS = {"fsspec.implementations.smb": "SMBFileSystem", "sshfs.spec": "SSHFileSystem"}
_CHANGES = (
    *("mkdir", "makedirs", "rmdir", "rm", "rm_file", "mv"),
    *("copy", "cp_file", "put_file", "pipe_file"),
)


def guard_filesystems(gate: Gate) -> None:
    if not gate.allows_all:
        # With this on, gcsfs renames and deletes folders over gRPC, where no hook sees it.
        os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
    after_import("fsspec.spec", functools.partial(_skip_moves_of_stopped_uploads, gate))
    for module, name in _OWN_PROTOCOLS.items():
        after_import(module, functools.partial(_refuse_writes, gate, name))


def _skip_moves_of_stopped_uploads(gate: Gate, spec: Any) -> None:
    """Scripts save under a temporary name and then move the file, which the store never got."""

    def move(original: Any, own: Any, path1: Any, *args: Any, **keys: Any) -> Any:
        try:
            return original(own, path1, *args, **keys)
        except FileNotFoundError:
            key = f"/{own._strip_protocol(path1)}".split("/", 2)[-1]  # without the bucket
            if not any(path.endswith(f"/{key}") for path in list(gate.stopped_paths)):
                raise
            return None

    wrap(spec.AbstractFileSystem, "mv", move)


def _refuse_writes(gate: Gate, class_name: str, module: Any) -> None:
    def change(original: Any, own: Any, *args: Any, **keys: Any) -> Any:
        options = own.storage_options
        place = Destination(options.get("host") or own.storage_args[0], options.get("port"))
        if gate.stops("WRITE", place):
            raise PermissionError(place.remedy)
        return original(own, *args, **keys)

    def open_file(original: Any, own: Any, path: str, mode: str = "rb", *a: Any, **k: Any) -> Any:
        if set(mode) & set("wax+"):
            return change(original, own, path, mode, *a, **k)
        return original(own, path, mode, *a, **k)

    filesystem = getattr(module, class_name)
    wrap(filesystem, "_open", open_file)
    for name in _CHANGES:
        wrap(filesystem, name, change)
        wrap(filesystem, f"_{name}", change)
