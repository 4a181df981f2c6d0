"""Which framework a script runs its model in, as far as its imports tell.

A script is refused only where they leave no doubt. A package that is not named here may use
PyTorch or Keras inside, as stable_baselines3 and ultralytics do, so such a script is started.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from pathlib import Path

from batchfit_probe import registry
from batchfit_probe.scripts.source import Script

# By package, the frameworks whose steps cannot be watched.
_UNWATCHED = {
    **dict.fromkeys(("flax", "haiku", "equinox", "optax", "jax", "numpyro"), "JAX"),
    **dict.fromkeys(("mlx", "mlx_lm"), "MLX"),
    **dict.fromkeys(("paddle", "paddlenlp"), "PaddlePaddle"),
    **dict.fromkeys(("mindspore", "mindformers"), "MindSpore"),
    "mxnet": "MXNet",
    "tinygrad": "tinygrad",
    "jittor": "Jittor",
    "oneflow": "OneFlow",
    "megengine": "MegEngine",
    "chainer": "Chainer",
}
# These run a model too, but are as often a helper of one that can be watched.
_NUMERICAL = {
    "xgboost": "XGBoost",
    "lightgbm": "LightGBM",
    "catboost": "CatBoost",
    "sklearn": "scikit-learn",
    "onnxruntime": "ONNX Runtime",
    "cupy": "CuPy",
    "numpy": "NumPy",
}
# Packages that run no model of PyTorch or Keras by themselves.
_HELPERS = """
    absl chex click cv2 datasets dotenv einops etils fire grain gym gymnasium h5py hydra imageio
    jaxlib jaxtyping joblib loguru matplotlib ml_collections numba omegaconf optuna orbax pandas PIL
    plotly polars psutil pyarrow pydantic requests rich scipy seaborn sentencepiece skimage
    statsmodels tensorboard tensorboardX tensorflow_datasets tiktoken tokenizers tqdm typer
    typing_extensions tyro wandb yaml
"""
# Scripts of other frameworks take their loaders, data sets and logs from these.
_FOR_DATA = {"torch", "torchvision", "torchaudio", "tensorflow"}
_WATCHED_MODEL = re.compile(
    r"torch\.(nn\.(?!functional|utils)|optim|jit|hub|autograd|compile|no_grad|inference_mode)"
    r"|torch\.load$|torch(vision|audio)\.(models|pipelines)"
    r"|(tensorflow\.)?keras\.(?!datasets|utils|preprocessing)\w|tensorflow\.GradientTape"
)
# A gradient that another framework takes shows whose model it is, whatever else is imported.
_OTHER_GRADIENT = re.compile(r"(jax|flax|equinox|mlx|mindspore)\..*grad$|paddle\.optimizer")
_RUNS_UNSEEN_CODE = re.compile(
    r"__import__$|exec$|importlib\.(import_module|util)|runpy|subprocess|os\.(system|exec)"
    r"|hydra\.utils\.(instantiate|call|get_)|pkgutil|pydoc\.locate"
)


def framework_of(script: Script) -> str:
    """A script may import the other framework for its data or its logs, and Keras runs on both."""
    packages = script.installed_packages()
    if "keras" in packages and _keras_backend(script) == "torch":
        return "torch"
    if (models := _packages_of_models(script)) and models <= {"keras", "tensorflow"}:
        return "tensorflow"
    return registry.framework_among(packages) or "auto"


def why_not_watched(script: Script, framework: str) -> str | None:
    """`framework` is the descriptor's, which overrules the imports."""
    if framework != "auto" or not (found := _unwatched_framework(script)):
        return None
    return (
        f"the script runs its model in {found}, and batchfit can watch a script's steps only in "
        "PyTorch, or in Keras on TensorFlow or PyTorch. If it does use one of those, add "
        "--framework torch or --framework tensorflow"
        + ("; otherwise name its model as python:FILE:FACTORY" if found == "MindSpore" else "")
    )


def _unwatched_framework(script: Script) -> str | None:
    packages = script.installed_packages() - sys.stdlib_module_names
    if not script.is_wholly_read() or not packages & {"keras", *_UNWATCHED, *_NUMERICAL}:
        return None
    names = script.used_names()
    backend = None if script.computes_environment() else _keras_backend(script)
    models = _packages_of_models(script)
    if "keras" in models and backend not in (None, "tensorflow", "torch"):
        return None if "torch" in models else f"Keras on its {backend} backend"
    if models:
        return None
    other = next((name for package, name in _UNWATCHED.items() if package in packages), None)
    if other and any(map(_OTHER_GRADIENT.match, names)):
        return other
    known = {*_UNWATCHED, *_NUMERICAL, *_HELPERS.split(), *(_FOR_DATA if other else ())}
    if packages - known or any(map(_RUNS_UNSEEN_CODE.match, names)):
        return None
    return other or next(name for package, name in _NUMERICAL.items() if package in packages)


def _packages_of_models(script: Script) -> set[str]:
    return {name.partition(".")[0] for name in script.used_names() if _WATCHED_MODEL.match(name)}


def _keras_backend(script: Script) -> str | None:
    """As Keras chooses it: by a variable, or else by its settings file."""
    variables = {**os.environ, **script.environment()}
    if backend := variables.get("KERAS_BACKEND"):
        return backend
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RuntimeError):
        folder = Path(variables.get("KERAS_HOME", "~/.keras")).expanduser()
        return str(json.loads((folder / "keras.json").read_bytes())["backend"])
    return None
