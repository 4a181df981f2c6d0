"""Keras on PyTorch: its `fit`, or a loop of the user's own with its model and its optimizer."""

import argparse
import os

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--accumulation-steps", type=int, default=1)
parser.add_argument("--learning-rate", type=float, default=0.05)
parser.add_argument("--epochs", type=int, default=1000)
parser.add_argument("--rows", type=int, default=1000)
parser.add_argument("--style", choices=["fit", "loop"], default="fit")
parser.add_argument("--policy", default="float32")
args = parser.parse_args()

keras.mixed_precision.set_global_policy(args.policy)
inputs = np.random.default_rng(0).standard_normal((args.rows, 12), "float32")
labels = inputs[:, :3].argmax(1)
rows = keras.Input([12])
hidden = keras.layers.Dropout(0.2, seed=1)(keras.layers.Dense(20, "tanh")(rows))
model = keras.Model(rows, keras.layers.Dense(3, dtype="float32")(hidden))
loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
accumulation = args.accumulation_steps if args.accumulation_steps > 1 else None
optimizer = keras.optimizers.SGD(args.learning_rate, gradient_accumulation_steps=accumulation)

if args.style == "fit":
    model.compile(optimizer, loss_of)
    model.fit(
        inputs,
        labels,
        batch_size=args.batch_size,
        epochs=args.epochs,
        validation_data=(inputs[:100], labels[:100]),
        callbacks=[keras.callbacks.ModelCheckpoint("last.keras")],
        verbose=0,
    )
else:
    data = torch.utils.data.TensorDataset(torch.from_numpy(inputs), torch.from_numpy(labels))
    loader = torch.utils.data.DataLoader(data, args.batch_size, shuffle=True)
    for _ in range(args.epochs):
        for x, y in loader:
            model.zero_grad()
            loss_of(y, model(x, training=True)).backward()
            weights = model.trainable_weights
            with torch.no_grad():
                optimizer.apply([weight.value.grad for weight in weights], weights)
        model(inputs[:100], training=False)
        model.save_weights("last.weights.h5")
