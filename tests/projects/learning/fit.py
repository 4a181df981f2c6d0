"""Keras's `fit`, with flags for the batch size and the rate."""

import argparse

import keras_learners

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--lr", type=float, default=0.05)
args = parser.parse_args()
model = keras_learners.mlp(args.lr)
model.fit(*keras_learners.arrays(), batch_size=args.batch_size, epochs=100, verbose=0)
