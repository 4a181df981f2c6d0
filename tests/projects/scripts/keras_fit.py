"""Keras's `fit`, on arrays or on a pipeline, or its `predict`."""

import argparse

import keras
import numpy as np
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("--batch_size", type=int, default=32)
parser.add_argument("--samples", type=int, default=50_000)
parser.add_argument("--use", choices=["arrays", "pipeline", "predict"], default="arrays")
args = parser.parse_args()

images = np.random.default_rng(0).random((args.samples, 16, 16, 1), "float32")
labels = np.zeros(args.samples)
layers = keras.layers
model = keras.Sequential(
    [layers.Conv2D(16, 3), layers.MaxPool2D(), layers.Flatten(), layers.Dense(10, "softmax")]
)
grouped = 2 if args.use == "pipeline" else 1
model.compile("adam", "sparse_categorical_crossentropy", steps_per_execution=grouped)
common = {
    "epochs": 1000,
    "validation_data": (images[:64], labels[:64]),
    "callbacks": [keras.callbacks.ModelCheckpoint("best.keras")],
}
if args.use == "arrays":
    model.fit(images, labels, batch_size=args.batch_size, **common)
elif args.use == "pipeline":
    model.fit(tf.data.Dataset.from_tensor_slices((images, labels)).batch(args.batch_size), **common)
else:
    model.predict(images, batch_size=args.batch_size)
