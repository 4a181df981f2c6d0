"""Where libraries keep what they download or compile."""

from __future__ import annotations

import getpass
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple


class Cache(NamedTuple):
    """What a trial adds to `folder` is kept for the job. Downloads whose path within it matches
    the pattern `lasting` are also added to the real folder, since the real run will want them."""

    folder: Path
    lasting: str | None = None


def compiler_cache() -> dict[str, str]:
    """PyTorch's default, spelled out, since a trial may have another temporary folder."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container may run as a user without a name
        user = f"uid_{os.getuid()}"
    return {"TORCHINDUCTOR_CACHE_DIR": str(Path(tempfile.gettempdir(), f"torchinductor_{user}"))}


def caches(environment: Mapping[str, str], root: Path) -> Iterator[Cache]:
    """`environment` is the program's, and `root` its working directory."""
    home = Path(environment.get("HOME") or Path.home())

    def named(variable: str, default: Path) -> Path:
        value = environment.get(variable)
        return Path(os.path.realpath(root / os.path.expanduser(value) if value else default))  # noqa: PTH111

    base = named("XDG_CACHE_HOME", home / ".cache")
    hugging_face, torch = (
        named("HF_HOME", base / "huggingface"),
        named("TORCH_HOME", base / "torch"),
    )
    keras = named("KERAS_HOME", home / ".keras")
    hub = named("HF_HUB_CACHE", hugging_face / "hub")
    yield Cache(hub, r"(blobs|(models|datasets)--[^/]+/(blobs|snapshots|refs|\.no_exist))/.+")
    yield Cache(torch / "hub", "checkpoints/[^/]+")
    yield from (Cache(keras / name, ".+") for name in ("datasets", "models"))
    for variable, default in (
        ("HF_DATASETS_CACHE", hugging_face / "datasets"),
        ("HF_MODULES_CACHE", hugging_face / "modules"),
        ("TFDS_DATA_DIR", home / "tensorflow_datasets"),
        ("TORCHINDUCTOR_CACHE_DIR", base / "torchinductor"),
        ("TORCH_EXTENSIONS_DIR", base / "torch_extensions"),
        ("PYTORCH_KERNEL_CACHE_PATH", base / "torch/kernels"),
        ("TRITON_CACHE_DIR", home / ".triton"),
        ("CUDA_CACHE_PATH", home / ".nv"),
        ("CUPY_CACHE_DIR", home / ".cupy"),
        ("MIOPEN_USER_DB_PATH", home / ".config/miopen"),
        ("MIOPEN_CUSTOM_CACHE_DIR", home / ".cache/miopen"),
        ("NUMBA_CACHE_DIR", base / "numba"),
        ("MPLCONFIGDIR", base / "matplotlib"),
    ):
        yield Cache(named(variable, default))
