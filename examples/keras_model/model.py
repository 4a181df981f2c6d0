"""A compiled Keras model and its tf.data pipeline."""

import tensorflow as tf


def build():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((28, 28, 1)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def digits():
    images, labels = tf.random.uniform((4096, 28, 28, 1)), tf.range(4096) % 10
    return tf.data.Dataset.from_tensor_slices((images, labels)).shuffle(1024).batch(32)
