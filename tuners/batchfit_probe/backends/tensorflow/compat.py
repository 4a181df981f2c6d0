"""Where Keras 2 and Keras 3 differ."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from batchfit_probe.backends.keras_parts import peak_rate
from batchfit_probe.data.structures import flatten


def layers_of(model: Any) -> list[Any]:
    return list(model._flatten_layers())


def has_no_call(model: Any) -> bool:
    """As with autoencoders and adversarial pairs whose `train_step` calls their parts."""
    return type(model).call is tf.keras.Model.call


def is_stateful(model: Any) -> bool:
    """Whether a layer carries each row of a batch over to the next batch."""
    return any(
        vars(layer).get("stateful") or vars(layer).get("_stateful") for layer in layers_of(model)
    )


def reset_states(model: Any) -> None:
    for layer in layers_of(model):
        if layer is not model and getattr(layer, "stateful", False):
            layer.reset_states()


def has_stepped(optimizer: Any) -> bool:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    # Keras 3's `iterations` leaves out the steps that only accumulate.
    return int(getattr(inner, "_iterations", inner.iterations).numpy()) > 0


def compile_settings(model: Any) -> dict[str, Any] | None:
    """The arguments with which the model was compiled, if it was."""
    recorded = getattr(model, "_compile_config", None)
    if getattr(model, "optimizer", None) is None or recorded is None:
        return None
    return {**recorded.config, "optimizer": model.optimizer}


def new_optimizer(optimizer: Any, is_scaled: bool) -> Any:
    """One with the same settings and no state."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    fresh = type(inner).from_config(inner.get_config())
    return tf.keras.mixed_precision.LossScaleOptimizer(fresh) if is_scaled else fresh


def has_schedule(optimizer: Any) -> bool:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return isinstance(inner.get_config()["learning_rate"], dict)


def without_schedule(optimizer: Any) -> Any:
    """One whose rate can be set. It is the peak of the schedule, if there was one."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not has_schedule(inner):
        return inner
    peak = peak_rate(inner)
    return type(inner).from_config(inner.get_config() | {"learning_rate": float(f"{peak:.2g}")})


def loss_scale(optimizer: Any) -> float:
    """1 without loss scaling, and before the optimizer has made its variables."""
    scale = getattr(optimizer, "dynamic_scale", getattr(optimizer, "loss_scale", None))
    return 1.0 if scale is None else float(scale.numpy())


def scaled(optimizer: Any, loss: Any) -> Any:
    scale = getattr(optimizer, "scale_loss", None) or getattr(optimizer, "get_scaled_loss", None)
    return scale(loss) if scale else loss


def apply(optimizer: Any, gradients: list[Any], weights: list[Any]) -> None:
    """Keras 3 unscales gradients by itself."""
    if hasattr(optimizer, "get_unscaled_gradients"):
        gradients = optimizer.get_unscaled_gradients(gradients)
    pairs = zip(gradients, weights)
    optimizer.apply_gradients([pair for pair in pairs if pair[0] is not None])


def custom_objects(model: Any) -> dict[str, Any]:
    """The user's own classes and functions in a model, under the names that its config gives."""
    layers, settings = layers_of(model), compile_settings(model) or {}
    parts = [*layers, *(part for layer in layers for part in vars(layer).values())]
    parts += flatten(settings)
    found = {}
    for part in parts:
        part = getattr(part, "inner_optimizer", part)
        named: Any = part if hasattr(part, "__name__") else type(part)
        package = str(getattr(named, "__module__", "")).partition(".")[0]
        is_configured = named is part or hasattr(part, "get_config")
        if callable(named) and is_configured and package not in ("keras", "tensorflow", "builtins"):
            found[tf.keras.utils.get_registered_name(named)] = named
    return found
