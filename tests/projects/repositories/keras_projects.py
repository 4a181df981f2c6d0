"""Keras projects: a compiled model, and the data that its `fit` gets."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers


def _numbers(*shape):
    return np.random.default_rng(0).random(shape, "float32")


def tickets_model():
    title, tags = keras.Input((5,), dtype="int32", name="title"), keras.Input((3,), name="tags")
    words = layers.GlobalAveragePooling1D()(layers.Embedding(20, 4)(title))
    both = layers.Concatenate()([words, tags])
    outputs = {"urgent": layers.Dense(1)(both), "team": layers.Dense(4, "softmax")(both)}
    model = keras.Model({"title": title, "tags": tags}, outputs)
    losses = {"urgent": "mse", "team": "sparse_categorical_crossentropy"}
    model.compile("rmsprop", losses, loss_weights={"urgent": 1.0, "team": 0.2})
    return model


def tickets(batch_size=8):
    inputs = {"title": (20 * _numbers(50, 5)).astype("int32"), "tags": _numbers(50, 3)}
    targets = {"urgent": _numbers(50, 1), "team": np.arange(50) % 4}
    rows = tf.data.Dataset.from_tensor_slices((inputs, targets))
    return rows.shuffle(50).batch(batch_size, drop_remainder=True).prefetch(2)


def fraud_model():
    model = keras.Sequential([keras.Input((6,)), layers.Dense(8), layers.Dense(1, "sigmoid")])
    model.compile("adam", "binary_crossentropy", weighted_metrics=["accuracy"])
    return model


def weighted(batch_size=None):
    return _numbers(50, 6), np.arange(50) % 2, 1 + _numbers(50)


class Variational(keras.Model):
    """Has a `train_step` and no `call`."""

    def __init__(self):
        super().__init__()
        self.encoder = keras.Sequential([keras.Input((6,)), layers.Dense(4)])
        self.decoder = keras.Sequential([keras.Input((2,)), layers.Dense(6)])

    def train_step(self, data):
        with tf.GradientTape() as tape:
            mean, spread = tf.split(self.encoder(data), 2, axis=1)
            again = self.decoder(mean + tf.exp(spread) * tf.random.normal(tf.shape(mean)))
            loss = tf.reduce_mean((again - data) ** 2) + tf.reduce_mean(mean**2 - spread)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        return {"loss": loss}


def variational_model():
    model = Variational()
    model.compile(keras.optimizers.Adam())
    return model


def unlabelled(batch_size=None):
    return _numbers(50, 6)


def transfer_model():
    base = keras.Sequential([layers.Conv2D(4, 3), layers.BatchNormalization()])
    base.trainable = False
    images = keras.Input((8, 8, 3))
    features = layers.GlobalAveragePooling2D()(base(images, training=False))
    model = keras.Model(images, layers.Dense(3, "softmax")(features))
    model.compile("adam", "categorical_crossentropy")
    return model


class Pictures(keras.utils.PyDataset):
    """Rounds its length down, and so leaves out the last samples."""

    def __init__(self, batch_size=8):
        super().__init__()
        self.size, self.x, self.y = batch_size, _numbers(53, 8, 8, 3), np.arange(53) % 3

    def __len__(self):
        return len(self.x) // self.size

    def __getitem__(self, index):
        rows = slice(index * self.size, (index + 1) * self.size)
        return self.x[rows], keras.utils.to_categorical(self.y[rows], 3)
