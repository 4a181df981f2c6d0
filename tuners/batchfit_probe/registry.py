"""The frameworks and the model sources, described without importing any of them."""

from __future__ import annotations

import functools
import importlib.util
import pkgutil
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module, metadata
from typing import Any, TypeVar

from batchfit_probe.protocol.messages import refusal

_Entry = TypeVar("_Entry")


@dataclass(frozen=True)
class Backend:
    """A framework or a runtime: the value of a `batchfit.frameworks` entry point."""

    # `MODULE:CLASS` of its `Framework`.
    implementation: str
    # The package that it needs, and the extra that brings it.
    package: str
    extra: str
    # Further packages whose import shows that a project uses it.
    signs: tuple[str, ...] = ()
    # `MODULE:FUNCTION` that copies a live object to a file; None if it takes none.
    packer: str | None = None
    # For a `runtime`: the frameworks whose models it compiles.
    compiles: tuple[str, ...] = ()
    # Kinds of device that only it has, each with the variable that shows a process one of them.
    masks: Mapping[str, str] = field(default_factory=dict)
    # `MODULE:CLASS` that records the events of a user's own loop; None if it runs no scripts.
    watcher: str | None = None


@dataclass(frozen=True)
class Catalogue:
    """A kind of `model.source`."""

    framework: str
    # `MODULE:CLASS` of that framework's kind of source.
    implementation: str
    # What may be passed over REST. Other arguments can read paths or fetch code.
    safe_args: tuple[str, ...] = ()
    # Slow imports, made once before probes are forked.
    preload: tuple[str, ...] = ()
    # Endings of a name that is a file, not an entry.
    suffixes: tuple[str, ...] = ()
    takes_folders: bool = False
    # Arguments that stay text even where they look like a number, as a commit's name may.
    text_args: tuple[str, ...] = ()


_TORCH, _TF = "batchfit_probe.backends.pytorch", "batchfit_probe.backends.tensorflow"
_MINDSPORE, _TVM = "batchfit_probe.backends.mindspore", "batchfit_probe.backends.tvm"
_ASCEND = {"ascend": "ASCEND_RT_VISIBLE_DEVICES"}
# The first one installed is the default.
_BACKENDS = {
    "torch": Backend(
        f"{_TORCH}.framework:Torch",
        "torch",
        "torch",
        ("lightning", "peft", "pytorch_lightning", "timm", "torchvision", "transformers"),
        f"{_TORCH}.live:pack",
        watcher=f"{_TORCH}.watching.keras_watcher:TorchAndKerasWatcher",
    ),
    "tensorflow": Backend(
        f"{_TF}.framework:TensorFlow",
        "tensorflow",
        "tensorflow",
        ("keras", "keras_hub"),
        f"{_TF}.live:pack",
        watcher=f"{_TF}.watching.watcher:TensorFlowWatcher",
    ),
    "mindspore": Backend(
        f"{_MINDSPORE}.framework:MindSpore", "mindspore", "mindspore", masks=_ASCEND
    ),
    "tvm": Backend(f"{_TVM}.framework:Tvm", "tvm", "tvm", compiles=("torch",)),
}


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_CATALOGUES = {
    "torchvision": Catalogue(
        "torch",
        f"{_TORCH}.vision:Torchvision",
        # Not `pretrained`: its weights are pickles.
        _words(
            "attention_dropout aux_logits aux_loss dropout image_size max_size min_size "
            "num_classes stochastic_depth_prob width_mult zero_init_residual"
        ),
        ("torchvision",),
    ),
    "timm": Catalogue(
        "torch",
        f"{_TORCH}.vision:Timm",
        _words("drop_path_rate drop_rate img_size in_chans num_classes pretrained"),
        ("timm",),
    ),
    "hf": Catalogue(
        "torch",
        f"{_TORCH}.hub:HuggingFace",
        _words(
            "audio_seconds gradient_checkpointing hidden_size image_size intermediate_size "
            "num_attention_heads num_hidden_layers num_labels pretrained vocab_size"
        ),
        ("transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
        takes_folders=True,
        text_args=("attn_implementation", "revision"),
    ),
    "keras": Catalogue(
        "tensorflow",
        f"{_TF}.models:Keras",
        _words("alpha classes image_size include_top pretrained"),
        suffixes=(".keras",),
    ),
    "onnx": Catalogue("tvm", f"{_TVM}.sources:OnnxFile", suffixes=("",)),
}


@functools.cache
def backends() -> dict[str, Backend]:
    return _with_plugins(_BACKENDS, "batchfit.frameworks")


@functools.cache
def catalogues() -> dict[str, Catalogue]:
    return _with_plugins(_CATALOGUES, "batchfit.model_sources")


def _with_plugins(own: dict[str, _Entry], group: str) -> dict[str, _Entry]:
    found = dict(own)
    for entry in metadata.entry_points(group=group):
        try:
            found.setdefault(entry.name.lower(), entry.load())
        except Exception as error:  # one broken package must not stop every job
            warnings.warn(
                f"the batchfit plugin {entry.value} cannot be loaded: {error}", stacklevel=1
            )
    return found


def masks() -> dict[str, str]:
    return {kind: name for backend in backends().values() for kind, name in backend.masks.items()}


def installed() -> list[str]:
    return [
        name for name, backend in backends().items() if importlib.util.find_spec(backend.package)
    ]


def framework_of_package(package: str) -> str | None:
    found = (
        name
        for name, b in backends().items()
        if package in (b.package, *b.signs) and not b.compiles
    )
    return next(found, None)


def framework_among(packages: Iterable[str]) -> str | None:
    """The first of the frameworks that one of these packages is a sign of."""
    found = set(map(framework_of_package, packages))
    return next((name for name in backends() if name in found), None)


def framework_of(value: object) -> str | None:
    """The framework whose class `value` is an instance of."""
    packages = (base.__module__.partition(".")[0] for base in reversed(type(value).__mro__))
    return next(filter(None, map(framework_of_package, packages)), None)


def resolve(name: str) -> Any:
    return pkgutil.resolve_name(name)


def missing_extra(error: ModuleNotFoundError, extra: str) -> Exception:
    return refusal(
        "missing_extra",
        f"the package {error.name!r} is not installed; "
        f'install it, or run `pip install ".[{extra}]"` in a clone of batchfit',
    )


def require(module: str, extra: str) -> Any:
    """Import an optional package, or name the extra that brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(error, extra) from None
