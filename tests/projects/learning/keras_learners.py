"""A tiny Keras model with a schedule, and samples from which a rule can be learnt."""

import keras
import numpy as np
import tensorflow as tf


def arrays():
    inputs = np.random.default_rng(0).standard_normal((4000, 8), "float32")
    return inputs, (inputs[:, 0] > 0) + 2 * (inputs[:, 1] > 0)


def pipeline():
    return tf.data.Dataset.from_tensor_slices(arrays()).shuffle(4000).batch(16)


def mlp(rate=None):
    layers = keras.layers
    hidden = layers.Dense(16), layers.BatchNormalization(), layers.ReLU()
    model = keras.Sequential([keras.Input((8,)), *hidden, layers.Dense(4, "softmax")])
    rate = rate or keras.optimizers.schedules.CosineDecay(0.0, 100, 0, "s", 0.02, warmup_steps=50)
    model.compile(keras.optimizers.SGD(rate), "sparse_categorical_crossentropy")
    return model
