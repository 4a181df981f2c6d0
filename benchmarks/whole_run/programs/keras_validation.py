"""Keras, whose validation takes eight times the batch size."""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()
trained = [0]


def work(inputs, training):
    held = np.empty(int(len(inputs) * (2 if training else 1) * 2**20), np.uint8)
    held[::4096] = 1
    time.sleep(0.04)
    trained[0] += len(inputs) * bool(training)
    return inputs


class Work(keras.layers.Layer):
    def call(self, inputs, training=False):
        outputs = tf.numpy_function(work, [inputs, training], tf.float32)
        return tf.ensure_shape(outputs, inputs.shape)


model = keras.Sequential([keras.Input((8,)), Work(), keras.layers.Dense(1)])
model.compile("sgd", "mse", jit_compile=False)
inputs = np.random.default_rng(0).normal(size=(1600, 8)).astype("float32")
targets = inputs.sum(1, keepdims=True)
model.fit(
    inputs,
    targets,
    args.batch_size,
    args.epochs,
    verbose=0,
    validation_data=(np.tile(inputs, (3, 1)), np.tile(targets, (3, 1))),
    validation_batch_size=8 * args.batch_size,
)
print(f"trained on {trained[0]} samples")
