"""How many processes a script may start, as far as that shows without running anything."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from batchfit._descriptor.documents import read_document
from batchfit._descriptor.spec import Spec
from batchfit._errors import SpecError
from batchfit_probe import launchers
from batchfit_probe.launchers import value_of
from batchfit_probe.scripts.source import Script

# One process for each GPU that there is.
EVERY_GPU = 0

_SPAWNS = re.compile(r"torch\.multiprocessing\.(spawn|start_processes)|.*\.notebook_launcher")
_SHARDS = re.compile(r"\b(fully_shard|FullyShardedDataParallel)$")
_LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric"}


def gpus_wanted(spec: Spec) -> int:
    """How many GPUs its job has to hold, or `EVERY_GPU`."""
    if spec.model.launcher:
        count = _launched(spec.model.launcher, Path(spec.root))
        return 1 if spec.world_size > count > EVERY_GPU else count
    if not spec._program().starts_itself or not may_spawn(Script(spec._model().target, spec.root)):
        return 1
    # A user who names one GPU asks for that one alone.
    is_named = ":" in str(spec.device)
    return spec.world_size if spec.world_size > 1 or is_named else EVERY_GPU


def may_spawn(script: Script) -> bool:
    """Whether it may start ranks by itself."""
    names = script.used_names()
    if any(map(_SPAWNS.fullmatch, names)):
        return True
    if {"Process", "init_process_group"} <= {name.rpartition(".")[2] for name in names}:
        return True
    devices = [ast.unparse(value) for value in script.arguments_named("devices")]
    return bool(_LIGHTNING & script.installed_packages()) and {*devices} != {"1"}


def is_sharded(script: Script) -> bool:
    """Whether it cannot run without a group of ranks, which it does not start by itself."""
    return any(map(_SHARDS.search, script.used_names())) and not may_spawn(script)


def settings_file(launcher: Sequence[str], root: Path) -> Path | None:
    """The one that accelerate would read, if it exists."""
    if launchers.launcher_in(launcher) != launchers.ACCELERATE:
        return None
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface")
    usual = Path(os.environ.get("HF_HOME", cache), "accelerate/default_config.yaml")
    file = root / os.path.expanduser(value_of(launcher, "--config-file") or usual)  # noqa: PTH111
    return file if os.path.isfile(file) else None  # noqa: PTH113


def _launched(launcher: Sequence[str], root: Path) -> int:
    word: Any = value_of(launcher, "--nproc-per-node") or 1
    if launchers.launcher_in(launcher) == launchers.ACCELERATE:
        word = value_of(launcher, "--num-processes") or _stored_processes(launcher, root)
    return int(word) if str(word).isdecimal() else EVERY_GPU


def _stored_processes(launcher: Sequence[str], root: Path) -> object:
    try:
        file = settings_file(launcher, root)
        return read_document(file).get("num_processes") if file else None
    except SpecError:
        return None  # accelerate will say what is wrong with it
