"""Copies live objects to files that only this user can read, for the probe to load."""

from __future__ import annotations

import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

import cloudpickle

from batchfit._errors import SpecError
from batchfit_probe import registry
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


class LiveObjects:
    def __init__(self) -> None:
        self._objects: dict[str, tuple[str, Any]] = {}

    def __bool__(self) -> bool:
        return bool(self._objects)

    def name(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """`overrides`, with a `live:` source in the place of each live object."""
        named = {}
        for key, value in overrides.items():
            if key in _KEYS and _is_live(value):
                key = _KEYS[key]
                label = value.__name__ if _is_function(value) else type(value).__name__
                source = f"live:{label}"
                source += f" ({key})" if source in self._objects else ""
                self._objects[source], value = (key, value), source
                if key == "model.source" and (
                    framework := registry.framework_of(self._objects[source][1])
                ):
                    named["framework"] = overrides.get("framework", framework)
            named[key] = value
        return named

    def pack(self, folder: Path) -> dict[str, Any]:
        files = {}
        for source, (key, value) in self._objects.items():
            stem = folder / key.replace(".", "-")
            try:
                packed = cloudpickle.dumps(
                    (_is_function(value) or key == "loss", _pack(key, value, stem))
                )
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
        return {"files": files, "path": [str(Path(entry).absolute()) for entry in sys.path]}


def _is_live(value: object) -> bool:
    plain = (str, dict, int, float, type(None))
    return not isinstance(value, plain) and not type(value).__module__.startswith("batchfit.")


def _is_function(value: object) -> bool:
    return inspect.isroutine(value) or inspect.isclass(value)


def _pack(key: str, value: Any, stem: Path) -> tuple[Any, ...]:
    if key == "optimizer" and not _is_function(value) and not callable(value):
        fix = "pass a function that makes one: optimizer=lambda model: ..."
        raise SpecError([(key, f"an optimizer belongs to your copy of the model; {fix}")])
    framework = registry.framework_of(value)
    if framework and key == "loss":
        raise SpecError([(key, "takes a function of (model, batch); wrap the criterion in one")])
    if framework and (packer := registry.backends()[framework].packer):
        packed: tuple[Any, ...] = registry.resolve(packer)(value, stem)
        return packed
    return pickle.loads, cloudpickle.dumps(value)
