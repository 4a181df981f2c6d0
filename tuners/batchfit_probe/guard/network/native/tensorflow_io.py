"""Stops TensorFlow's writes to URLs such as `gs://`: gfile, checkpoints, summaries and records."""

from __future__ import annotations

import functools
import os
import re
import sys
from pathlib import Path
from typing import Any

from batchfit_probe.guard.network.gate import Gate, object_at
from batchfit_probe.hooks import after_import, wrap

_REMOTE = re.compile(r"(?!file:|ram:)\w+://")
# Each function, and the positions of the paths that it changes.
_CHANGES = {
    **dict.fromkeys(("DeleteFile", "DeleteRecursively", "WriteStringToFile"), (0,)),
    **dict.fromkeys(("CreateDir", "RecursivelyCreateDir"), (0,)),
    "CopyFile": (1,),
    "RenameFile": (0, 1),
}


def guard_tensorflow(gate: Gate, scratch: Path) -> None:
    def stops(path: object) -> bool:
        if not isinstance(path, str | bytes) or not _REMOTE.match(url := os.fsdecode(path)):
            return False
        return gate.stops("WRITE", object_at(url))

    def local(path: Any) -> Any:
        """For the writers that need a real file."""
        if not stops(path):
            return path
        folder = scratch / "tensorflow"
        folder.mkdir(parents=True, exist_ok=True)
        return str(folder / os.fsdecode(path).rstrip("/").rpartition("/")[2])

    def change(positions: tuple[int, ...], original: Any, *args: Any) -> Any:
        return None if any(stops(args[at]) for at in positions) else original(*args)

    def open_file(original: Any, own: Any, path: Any, *args: Any, **keys: Any) -> None:
        original(own, local(path), *args, **keys)

    def save(original: Any, own: Any, file_prefix: Any, *args: Any, **keys: Any) -> Any:
        return original(own, local(file_prefix), *args, **keys)

    def create_writer(original: Any, writer: Any, logdir: Any, *args: Any, **keys: Any) -> Any:
        path = sys.modules["tensorflow"].get_static_value(logdir)
        return original(writer, local(path) if stops(path) else logdir, *args, **keys)

    def guard_file_io(module: Any) -> None:
        for name, positions in _CHANGES.items():
            wrap(module, name, functools.partial(change, positions))
        wrap(module.WritableFile, "__init__", open_file)

    after_import("tensorflow.python.lib.io._pywrap_file_io", guard_file_io)
    after_import(
        "tensorflow.python.lib.io.tf_record",
        lambda module: wrap(module.TFRecordWriter, "__init__", open_file),
    )
    after_import(
        "tensorflow.python.checkpoint.checkpoint",
        lambda module: wrap(module.TrackableSaver, "save", save),
    )
    after_import(
        "tensorflow.python.ops.gen_summary_ops",
        lambda module: wrap(module, "create_summary_file_writer", create_writer),
    )
