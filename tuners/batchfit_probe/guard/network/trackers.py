"""Keeps a trial out of experiment trackers."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from batchfit_probe.hooks import after_import, wrap

_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_MODE": "offline",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVCLIVE_TEST": "1",
}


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
