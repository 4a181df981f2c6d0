"""Copies live objects to files that only this user can read, for the probe to load."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from batchfit._errors import SpecError
from batchfit_probe import registry
from batchfit_probe.project.live import Packable
from batchfit_probe.protocol.failures import classify

# Where a live object may stand, and the key that then names it.
_KEYS = {
    "model": "model.source",
    "model.source": "model.source",
    "dataset": "dataset.source",
    "dataset.source": "dataset.source",
    "dataset.batch": "dataset.batch",
    "loss": "loss",
    "optimizer": "optimizer",
}
_PARKING = "batchfit_probe.backends.pytorch.parking:parked"
_SLOW_TO_IMPORT = ("lightning", "peft", "pytorch_lightning", "transformers")


class LiveObjects:
    """The objects of one call of `tune`, each under the `live:` source that stands for it."""

    def __init__(self) -> None:
        self._objects: dict[str, tuple[str, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def name(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """`overrides`, with a `live:` source in the place of each live object."""
        named, implied = {}, dict[str, Any]()
        for key, value in overrides.items():
            if key in _KEYS and _is_live(value):
                key = _KEYS[key]
                if key == "model.source":
                    implied = _implied_by(value, overrides.get("runtime") or "native")
                source = f"live:{_label(value)}"
                source += f" ({key})" if source in self._objects else ""
                self._objects[source], value = (key, value), source
            named[key] = value
        return named | {key: value for key, value in implied.items() if named.get(key) is None}

    def pack(self, folder: Path) -> dict[str, Any]:
        files = {}
        model = next(
            (value for key, value in self._objects.values() if key == "model.source"), None
        )
        for source, (key, value) in self._objects.items():
            stem = folder / key.replace(".", "-")
            try:
                loader = _pack(key, value, stem, model)
                packed = cloudpickle.dumps((_is_function(key, value), loader))
            except SpecError:
                raise
            except Exception as error:
                cause = classify(error).message[:300]
                fix = "remove that part of it, or name a python: factory that builds it"
                raise SpecError(
                    [(key, f"cannot be copied to the probe ({cause}); {fix}")]
                ) from None
            stem.write_bytes(packed)
            files[source] = str(stem)
        path = [str(Path(entry).absolute()) for entry in sys.path]
        preload = [name for _, value in self._objects.values() for name in _imports_of(value)]
        # The caller's choice decides which kernels run.
        searches = "torch" in sys.modules and sys.modules["torch"].backends.cudnn.benchmark
        settings = {"path": path, "preload": sorted(set(preload)), "cudnn_benchmark": searches}
        return {"files": files, **settings}

    def off_the_gpu(self) -> contextlib.AbstractContextManager[None]:
        """Or the weights would be on it twice, which the user's own run does not need."""
        if not self or "torch" not in sys.modules:
            return contextlib.nullcontext()
        parts = [part for _, value in self._objects.values() for part in _parts_of(value)]
        return registry.resolve(_PARKING)(parts)  # type: ignore[no-any-return]


def _parts_of(value: Any) -> tuple[Any, ...]:
    return value.parts if isinstance(value, Packable) else (value,)


def _imports_of(value: Any) -> list[str]:
    """The installed modules, slow to import, that each forked probe would import to load it."""
    modules = (base.__module__ for part in _parts_of(value) for base in type(part).__mro__)
    return [name for name in modules if name.partition(".")[0] in _SLOW_TO_IMPORT]


def _is_live(value: object) -> bool:
    plain = (str, dict, int, float, type(None))
    return not isinstance(value, plain) and not type(value).__module__.startswith("batchfit.")


def _label(value: Any) -> str:
    if isinstance(value, Packable):
        return value.label
    value = value.func if isinstance(value, functools.partial) else value
    is_named = inspect.isroutine(value) or inspect.isclass(value)
    return str((value if is_named else type(value)).__name__)


def _implied_by(model: Any, runtime: str) -> dict[str, Any]:
    """The keys that a live model stands for, unless the caller sets them."""
    if (framework := registry.framework_of(model)) is None:
        return {}
    if framework != "torch" or runtime != "native" or not hasattr(model, "modules"):
        return {"framework": framework}
    # A copy loses what `torch.compile(model)` and `module.compile()` did, so the probe compiles.
    is_compiled = hasattr(model, "_orig_mod") or any(m._compiled_call_impl for m in model.modules())
    return {"framework": framework, "compile": True} if is_compiled else {"framework": framework}


def _is_function(key: str, value: object) -> bool:
    """Whether the probe calls it. A model or a dataset may be the thing itself, or make it."""
    if key not in ("model.source", "dataset.source") or inspect.isclass(value):
        return True
    holds_samples = hasattr(value, "__getitem__") or hasattr(value, "__iter__")
    return callable(value) and not holds_samples and not registry.framework_of(value)


def _pack(key: str, value: Any, stem: Path, model: Any) -> tuple[Any, ...]:
    if isinstance(value, Packable):
        return value.pack(stem)
    if key == "dataset.batch" and not callable(value):
        fix = "pass a function of the batch size, or pass a dataset as `dataset`"
        raise SpecError([(key, f"cannot be called; {fix}")])
    framework = registry.framework_of(value)
    packer = framework and registry.backends()[framework].packer
    is_optimizer = key == "optimizer" and bool(framework or not callable(value))
    if is_optimizer and not (packer and registry.framework_of(model) == framework):
        fix = "pass that model as `model`, or a function: optimizer=lambda model: ..."
        raise SpecError([(key, f"an optimizer belongs to one built model; {fix}")])
    if packer:
        packed: tuple[Any, ...] = registry.resolve(packer)(
            value, stem, *([model] if is_optimizer else [])
        )
        return packed
    return pickle.loads, cloudpickle.dumps(value)
