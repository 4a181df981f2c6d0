"""Names the mismatch when tensorflow-metal keeps TensorFlow from loading."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from importlib import metadata

from batchfit_probe.protocol.messages import refusal

# From the plugin's release table. 1.2 is also known to load with 2.16 to 2.19, and not with 2.20.
_TENSORFLOW_FOR = {"0.8": "2.12", "1.0": "2.13", "1.1": "2.14 to 2.17", "1.2": "2.16 to 2.19"}


def _version(*names: str) -> str | None:
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return None


def is_installed() -> bool:
    return _version("tensorflow-metal") is not None


@contextlib.contextmanager
def explaining_plugin_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if "libmetal_plugin" not in str(error):
            raise
        plugin = _version("tensorflow-metal") or "(version unknown)"
        installed = _version("tensorflow", "tensorflow-macos", "tensorflow-cpu")
        wanted = _TENSORFLOW_FOR.get(".".join(plugin.split(".")[:2]))
        needs = f", and needs TensorFlow {wanted}" if wanted else ""
        raise refusal(
            "metal_mismatch",
            f"tensorflow-metal {plugin} cannot load into TensorFlow {installed}{needs}. "
            'Run `pip install ".[metal]"` in a clone of batchfit for a matching pair, '
            "or uninstall tensorflow-metal to use the CPU.",
        ) from None
