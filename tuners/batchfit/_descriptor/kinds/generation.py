"""Text generation."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Keys, Mode
from batchfit._descriptor.sections import conflict

_ITS_OWN = (
    *("model.generation", "model.full_calls", "dataset.new_tokens"),
    *("limits.first_token_ms", "limits.per_token_ms"),
)
_WITHOUT_GENERATE = ("torchvision:", "timm:", "keras:", "onnx:")
_NOT_COMPILED = (
    "does not reach generate; remove it, or set `model.generation.cache_implementation: static`, "
    "which transformers compiles"
)


class GenerationMode(Mode):
    """`mode: generate`."""

    name = "generation"
    when = {"mode": "^generate$"}
    adds = dict.fromkeys(_ITS_OWN, "is for text generation; remove it or set `mode: generate`")
    refuses = {"compile": _NOT_COMPILED, "options=compile": f"compile {_NOT_COMPILED}"}
    samples, tokens = "prompts", "new tokens"
    times_loader = needs_many_calls = False

    def check(self, keys: Keys) -> None:
        is_other_framework = keys.get("framework") in ("tensorflow", "mindspore")
        if keys["model.source"].startswith(_WITHOUT_GENERATE) or is_other_framework:
            message = "generate needs a PyTorch model with that method, such as hf:NAME"
            raise conflict("mode", message)
