"""Gives a model a dtype policy that it was not built or saved with."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from batchfit_probe.backends.tensorflow import compat


def ignores(model: Any, policy: str) -> bool:
    """False also when only some layers keep their own policy, as a softmax often does."""
    leaves = [layer for layer in compat.layers_of(model) if len(compat.layers_of(layer)) == 1]
    computing = [layer for layer in leaves if layer.weights] or leaves
    return all(layer.dtype_policy.name != policy for layer in computing)


def with_policy(model: Any, policy: str) -> Any:
    """A copy with the same weights. A model that cannot be copied is returned as it is; the check
    of what really ran then reports it."""
    if not _is_graph(model):
        return model
    with tf.keras.utils.custom_object_scope(compat.custom_objects(model)):
        copy = _copy(model, policy)
    copy.set_weights(model.get_weights())
    # Normalization computes with values that it derives from its weights.
    for layer in compat.layers_of(copy):
        getattr(layer, "finalize_state", lambda: None)()
    return copy


def _is_graph(layer: Any) -> bool:
    is_plain = type(layer).__name__ in ("Functional", "Sequential", "Model")
    return is_plain and isinstance(layer, tf.keras.Model)


def _copy(layer: Any, policy: str) -> Any:
    if _is_graph(layer):
        return tf.keras.models.clone_model(layer, clone_function=lambda part: _copy(part, policy))
    if not isinstance(layer, tf.keras.layers.Layer) or isinstance(layer, tf.keras.layers.Lambda):
        return layer
    return type(layer).from_config(_replaced(layer.get_config(), policy))


def _replaced(config: Any, policy: str) -> Any:
    """Wrappers such as Bidirectional hold their layers' configs within their own."""
    if isinstance(config, list):
        return [_replaced(item, policy) for item in config]
    if not isinstance(config, dict):
        return config
    is_layer = "trainable" in config and ("float" in str(config.get("dtype")))
    return {
        key: policy if key == "dtype" and is_layer else _replaced(value, policy)
        for key, value in config.items()
    }
