"""Keras, with a flag for the steps of an epoch."""

import argparse
import time

import keras
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--steps-per-epoch", type=int, default=64)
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
data = tf.data.Dataset.from_tensor_slices((inputs, targets)).repeat().batch(args.batch_size)
model.fit(data, epochs=5, steps_per_epoch=args.steps_per_epoch, verbose=0)
print(f"trained on {trained[0]} samples")
