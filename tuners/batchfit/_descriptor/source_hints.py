"""What was probably meant, where a model's source is not one."""

from __future__ import annotations

import re
from pathlib import PurePath

_WEIGHTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".h5", ".pkl")
_SCHEMES = {".keras": "keras", ".onnx": "onnx", ".py": "script", ".ipynb": "script"}
DESCRIPTORS = (".yaml", ".yml", ".json", ".toml")


def for_file(path: str) -> str | None:
    """For a file that is neither a descriptor nor a script."""
    suffix = PurePath(path).suffix.lower()
    if suffix in _WEIGHTS:
        return (
            "weights alone cannot be run; name a function that builds the model, python:FILE:NAME"
        )
    return f"did you mean {_SCHEMES[suffix]}:{path}?" if suffix in _SCHEMES else None


def for_name(text: str) -> str | None:
    """For a source without its scheme."""
    if re.fullmatch(r"[^:]+\.py:\w+", text):
        return f"did you mean python:{text}?"
    if (hint := for_file(text)) or text.lower().endswith(DESCRIPTORS):
        return hint
    if match := re.fullmatch(r"(?:https://huggingface\.co/)?(\w[\w.-]*/\w[\w.-]*)/?", text):
        return f"for the Hugging Face model, write hf:{match[1]}"
    if re.fullmatch(r"\w[\w.-]*", text):
        return f"for a model by name, write torchvision:{text}, timm:{text} or hf:{text}"
    return None
