"""Keeps trials out of experiment trackers, where they would appear among the real runs."""

from __future__ import annotations

import functools
import os
import sys
from pathlib import Path
from typing import Any

from batchfit_probe.hooks import after_import, rebind, wrap

_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVCLIVE_TEST": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
_TRACKIO_DESTINATIONS = ("space_id", "server_url", "dataset_id", "bucket_id", "webhook_url")
_TRACKIO_VARIABLES = tuple(f"TRACKIO_{name.upper()}" for name in _TRACKIO_DESTINATIONS)


def switch_off_trackers(scratch: Path) -> None:
    """A script's own arguments would override the variables, so those are replaced too."""
    store = (scratch / "mlruns").as_uri()
    os.environ.update(
        _OFF,
        MLFLOW_TRACKING_URI=store,
        COMET_OFFLINE_DIRECTORY=str(scratch / "comet"),
        TRACKIO_DIR=str(scratch / "trackio"),
    )
    _unset("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", *_TRACKIO_VARIABLES)
    after_import("wandb", _disable)
    after_import("swanlab", _disable)
    after_import("comet_ml", _disable_comet)
    after_import("neptune", lambda module: _force(module, "init_run", mode="debug"))
    after_import("mlflow", functools.partial(_keep_mlflow_in, store))
    after_import("trackio", functools.partial(_keep_trackio_in, scratch / "trackio"))


def _unset(*variables: str) -> None:
    for name in variables:
        os.environ.pop(name, None)


def _force(owner: Any, function: str, **forced: object) -> None:
    """Replaces arguments, whether the caller gives them by name or by position."""

    def call(original: Any, *args: Any, **keys: Any) -> Any:
        import inspect

        parameters = inspect.signature(original).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        given = dict(zip(names, args, strict=False))
        replaced = [forced.get(name, value) for name, value in given.items()]
        by_name = {name: value for name, value in forced.items() if name not in given}
        return original(*replaced, *args[len(given) :], **keys | by_name)

    _replace(owner, function, call)


def _replace(owner: Any, function: str, around: Any) -> None:
    if original := getattr(owner, function, None):
        wrap(owner, function, around)
        rebind(function, original, getattr(owner, function))


def _disable(tracker: Any) -> None:
    _force(tracker, "init", mode="disabled")
    _replace(tracker, "login", lambda *_, **__: True)


def _disable_comet(comet: Any) -> None:
    _force(comet, "start", online=False)
    _replace(comet, "login", lambda *_, **__: None)
    for name in ("Experiment", "ExistingExperiment"):
        if experiment := getattr(comet, name, None):
            _force(experiment, "__init__", disabled=True)


def _keep_mlflow_in(store: str, mlflow: Any) -> None:
    _replace(mlflow, "set_tracking_uri", lambda original, *_, **__: original(store))
    wrap(mlflow.MlflowClient, "__init__", lambda original, own, *_, **__: original(own, store))


def _keep_trackio_in(folder: Path, trackio: Any) -> None:
    """Trackio has no off switch, so it logs to a folder that is thrown away."""

    def init(original: Any, *args: Any, **keys: Any) -> Any:
        _unset(*_TRACKIO_VARIABLES)
        return original(
            *args[:3], **{k: v for k, v in keys.items() if k not in _TRACKIO_DESTINATIONS}
        )

    _replace(trackio, "init", init)
    for name in ("sync", "freeze"):
        _replace(trackio, name, lambda *_, **__: None)
    # Its modules copy the folder's path on import, which may have been before ours was set.
    real = trackio.utils.TRACKIO_DIR
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "trackio":
            for key, path in list(vars(module).items()):
                if isinstance(path, Path) and path.is_relative_to(real):
                    setattr(module, key, folder / path.relative_to(real))
