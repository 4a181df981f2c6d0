"""Reported samples/s against `model.fit` at the same settings, in runs that alternate."""

from __future__ import annotations

import json
import statistics
import sys
import time
from typing import Any

import batchfit
from harness import HERE, in_new_process, verdict

SIZES = {"mlp": 512, "cnn": 64}
ROUNDS = 7
_FIT_SECONDS = 3


def build(name: str) -> Any:
    import keras

    layers = keras.layers
    if name == "mlp":
        body = [keras.Input((512,)), *(layers.Dense(1024, activation="relu") for _ in range(3))]
    else:
        convolutions = (layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64, 128))
        body = [keras.Input((64, 64, 3)), *convolutions, layers.GlobalAveragePooling2D()]
    model = keras.Sequential([*body, layers.Dense(10, activation="softmax")])
    model.compile(keras.optimizers.Adam(1e-6), "sparse_categorical_crossentropy", metrics=["acc"])
    return model


def fit_rate(name: str) -> float:
    import tensorflow as tf

    model, size = build(name), SIZES[name]
    batch = tf.random.uniform((size, *model.input_shape[1:])), tf.range(size) % 10
    data = tf.data.Dataset.from_tensors(batch).repeat()

    def seconds(steps: int) -> float:
        """Of the steps alone: `fit` then waits up to as long again for tf.data to shut down."""
        times: list[float] = []
        clock = tf.keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda *_, **__: times.append(time.perf_counter())
        )
        model.fit(data, steps_per_epoch=steps + 1, verbose=0, callbacks=[clock])
        return times[-1] - times[0]

    seconds(2)
    steps = round(10 * _FIT_SECONDS / seconds(10))
    return size * steps / seconds(steps)


def agreement(name: str) -> float:
    limits, ratios = {"min_batch_size": SIZES[name], "max_batch_size": SIZES[name]}, []
    model = {"source": "python:keras_fit.py:build", "args": {"name": name}}
    for _ in range(ROUNDS):
        report = batchfit.tune(model=model, root=HERE, device="cpu", dtypes="fp32", limits=limits)
        plain, _ = in_new_process("keras_fit.py", name)
        ratios.append(report.recommendation.samples_per_second / plain)
    print(name, *(f"{ratio:.2f}" for ratio in ratios), flush=True)
    return statistics.median(ratios)


def main() -> None:
    ratios = {name: agreement(name) for name in SIZES}
    verdict({f"{n} within 10% of fit: {r:.3f}x": abs(r - 1) <= 0.1 for n, r in ratios.items()})


if __name__ == "__main__":
    print(json.dumps(fit_rate(sys.argv[1]))) if sys.argv[1:] else main()
