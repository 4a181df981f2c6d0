"""Keeps a trial out of experiment trackers and hubs, and its processes within reach."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

from batchfit_probe.hooks import after_import, wrap
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.scripts.launchers import ONE_PROCESS, launcher_in

_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVCLIVE_TEST": "1",
}
_UPLOADS = ("create_commit", "upload_file", "upload_folder", "upload_large_folder", "create_branch")


def switch_off_trackers(scratch: Path) -> None:
    """A script's own arguments would override the variables, so those are replaced too."""
    store = (scratch / "mlruns").as_uri()
    os.environ.update(_OFF, MLFLOW_TRACKING_URI=store, MLFLOW_ALLOW_FILE_STORE="true")
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        os.environ.pop(name, None)

    def with_keys(**forced: object) -> Callable[..., Any]:
        return lambda original, *args, **keys: original(*args, **keys | forced)

    def wandb(module: Any) -> None:
        wrap(module, "init", with_keys(mode="disabled"))
        wrap(module, "login", lambda *_, **__: True)

    def mlflow(module: Any) -> None:
        wrap(module, "set_tracking_uri", lambda original, *_, **__: original(store))
        wrap(module.MlflowClient, "__init__", lambda original, own, *_, **__: original(own, store))

    after_import("wandb", wandb)
    after_import("mlflow", mlflow)
    after_import("neptune", lambda module: wrap(module, "init_run", with_keys(mode="debug")))
    after_import("huggingface_hub.hf_api", _switch_off_uploads)


def _switch_off_uploads(module: Any) -> None:
    def create_repo(repo_id: str, *_: object, **__: object) -> object:
        return SimpleNamespace(repo_id=repo_id, url=repo_id)

    stubs: dict[str, Callable[..., object]] = dict.fromkeys(_UPLOADS, lambda *_, **__: None)
    for name, stub in (stubs | {"create_repo": create_repo}).items():
        # Libraries that were imported earlier hold the bound method.
        if function := getattr(module.HfApi, name, None):
            setattr(module.HfApi, name, staticmethod(stub))
            _rebind(getattr(module, name, function), name, stub)


def _rebind(old: object, name: str, new: object) -> None:

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(name) is old:
            setattr(module, name, new)


def keep_processes_together(fail: Callable[[Failure], NoReturn]) -> None:
    """The tuner ends the probe's process group, so nothing may leave it."""
    own = os.getpid()

    def popen(original: Any, process: Any, args: Any, *rest: Any, **keys: Any) -> None:
        words = str(args).split() if isinstance(args, str | os.PathLike) else map(str, args)
        if os.getpid() == own and (name := launcher_in(list(words))):
            fail(refusal("launcher", f"the script starts {name}. {ONE_PROCESS}"))
        for key in ("start_new_session", "process_group"):
            keys.pop(key, None)
        original(process, args, *rest, **keys)

    wrap(subprocess.Popen, "__init__", popen)
    for name in ("setsid", "setpgrp", "setpgid"):
        wrap(os, name, lambda *_: None)
