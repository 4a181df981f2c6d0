"""Stops writes through pyarrow's remote file systems, which pandas and Ray also use."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any

from batchfit_probe.guard.network.gate import Destination, Gate, object_at
from batchfit_probe.hooks import after_import, wrap

# Each method, and the position and name of the argument that says what it changes.
_CHANGES = {
    **dict.fromkeys(("open_output_stream", "open_append_stream", "create_dir"), (0, "path")),
    **dict.fromkeys(("delete_file", "delete_dir", "delete_dir_contents"), (0, "path")),
    "move": (0, "src"),
    "copy_file": (1, "dest"),
}


def guard_arrow(gate: Gate) -> None:
    def skip_if_remote(
        filesystem_at: int, path_at: int, original: Any, *args: Any, **k: Any
    ) -> Any:
        place = _place(args[filesystem_at], args[path_at])
        return None if place and gate.stops("WRITE", place) else original(*args, **k)

    def guard_fs(fs: Any) -> None:
        for name in _CHANGES:
            _guard_method(gate, fs.FileSystem, name)
        for name in ("_copy_files", "_copy_files_selector"):
            wrap(fs, name, functools.partial(skip_if_remote, 2, 3))

    def guard_dataset(dataset: Any) -> None:
        wrap(dataset, "_filesystemdataset_write", functools.partial(skip_if_remote, 3, 1))

    after_import("pyarrow.fs", guard_fs)
    after_import("pyarrow.dataset", guard_dataset)


def _guard_method(gate: Gate, filesystem_type: type, name: str) -> None:
    import ctypes
    import gc

    original = getattr(filesystem_type, name)
    position, key = _CHANGES[name]

    def method(own: Any, *args: Any, **keys: Any) -> Any:
        place = _place(own, args[position] if len(args) > position else keys.get(key, ""))
        if place is None or not gate.stops(name, place):
            return original(own, *args, **keys)
        return sys.modules["pyarrow"].MockOutputStream() if name.startswith("open") else None

    # A compiled class refuses `setattr`, and a subclass would miss the file systems that pyarrow
    # makes itself from a URL. So the class's dictionary is changed, as C code would do it.
    gc.get_referents(vars(filesystem_type))[0][name] = method
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(filesystem_type))


def _place(filesystem: Any, path: Any) -> Destination | None:
    """None for a file system that is local, or written in Python and so has hooks of its own."""
    kind = filesystem.type_name
    if kind == "subtree":
        return _place(filesystem.base_fs, f"{filesystem.base_path}{path}")
    if kind not in ("s3", "gcs", "abfs", "hdfs"):
        return None
    options = filesystem.__reduce__()[1][0]  # the only way to read its settings back
    if kind == "hdfs":
        return object_at(f"hdfs://{options['host'].rpartition('//')[2]}:{options['port']}{path}")
    if kind == "abfs":
        host = f"{options['account_name']}.blob.core.windows.net"
        return Destination(host, None, f"/{path}", str(path).partition("/")[0])
    if kind == "gcs":
        return object_at(f"gs://{path}", options["endpoint_override"])
    return object_at(f"s3://{path}", options["endpoint_override"] or os.getenv("AWS_ENDPOINT_URL"))
