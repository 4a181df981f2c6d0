"""Epochs without a loader."""

import torch
from parts import Model, arguments, error, rows, update

args = arguments(epochs=5)
inputs, targets = rows(1000).tensors
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(args.epochs):
    for number, start in enumerate(range(0, len(inputs), args.batch_size)):
        part = slice(start, start + args.batch_size)
        update(optimizer, loss := error(model, inputs[part], targets[part]))
        if number % 50 == 49:
            print(loss.item())
