"""Which keys make sense with `mode: generate`, and which only with it."""

from __future__ import annotations

from typing import Any

from batchfit._descriptor.sections import conflict

_ONLY_FOR_IT = ["model.generation", "model.full_calls", "dataset.new_tokens"]
_ONLY_FOR_IT += ["limits.first_token_ms", "limits.per_token_ms"]
_WITHOUT_GENERATE = ("torchvision:", "timm:", "keras:", "onnx:")


def check_generation(keys: dict[str, Any]) -> None:
    """`keys` are those of a descriptor that differ from their defaults."""
    if keys.get("mode") != "generate":
        for key in _ONLY_FOR_IT:
            section, name = key.split(".")
            if name in keys.get(section, {}):
                raise conflict(key, "is for text generation; remove it or set mode: generate")
        return
    source = keys["model"]["source"]
    if source.startswith("script:"):
        fix = "name its model as hf:NAME or python:FILE:FACTORY"
        raise conflict("mode", f"generate cannot be measured inside a script; {fix}")
    if source.startswith(_WITHOUT_GENERATE) or keys.get("framework") in ("tensorflow", "mindspore"):
        raise conflict("mode", "generate needs a PyTorch model with that method, such as hf:NAME")
    fix = "set model.generation.cache_implementation: static, which transformers compiles"
    if keys.get("compile"):
        raise conflict("compile", f"does not reach generate; remove it, or {fix}")
    if "compile" in keys.get("options", ()):
        raise conflict("options", f"compile does not reach generate; remove it, or {fix}")
