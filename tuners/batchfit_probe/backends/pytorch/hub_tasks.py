"""Which head a Transformers model gets for a task, and which task a model has."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from batchfit_probe.project.tasks import HEADS
from batchfit_probe.protocol.messages import refusal

# For a mode that not every head serves: the tasks that do, first a decoder's and then an
# encoder-decoder's.
_TASKS_OF_MODE = {
    "generate": (
        "text-generation",
        "text2text-generation",
        "image-to-text",
        "automatic-speech-recognition",
    )
}


def _auto(head: str) -> Any:
    return getattr(import_module("transformers"), f"AutoModel{head}")


def _classes(head: str, config: Any) -> tuple[type, ...]:
    found = _auto(head)._model_mapping.get(type(config), ())
    return tuple(found) if isinstance(found, list | tuple) else (found,)


def _task_named(class_names: list[str], config: Any) -> str | None:
    for task, heads in HEADS.items():
        if any(kind.__name__ in class_names for head in heads for kind in _classes(head, config)):
            return task
    return None


def model_class(config: Any, task: str, mode: str) -> Any:
    """The `AutoModel` class for a task; `auto` takes the head that the model was saved with."""
    if task == "auto":
        fallback = "text2text-generation" if config.is_encoder_decoder else "feature-extraction"
        task = _task_named(config.architectures or [], config) or fallback
        if task not in (able := _TASKS_OF_MODE.get(mode, (task,))):
            task = able[bool(config.is_encoder_decoder)]
    for head in HEADS[task]:
        if _classes(head, config):
            return _auto(head)
    have = [name for name, heads in HEADS.items() if any(_classes(h, config) for h in heads)]
    message = f"{config.model_type} models have no head for {task}; use one of {', '.join(have)}"
    raise refusal("bad_model", message)


def task_of(model: Any) -> str:
    names = [kind.__name__ for kind in type(model).__mro__]
    return _task_named(names, model.config) or "feature-extraction"
