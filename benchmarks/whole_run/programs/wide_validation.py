"""Validation takes eight times the batch size."""

import torch
from parts import Model, arguments, error, rows, update, validate
from torch.utils.data import DataLoader

args = arguments(epochs=3)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1280), args.batch_size, shuffle=True)
held_out = DataLoader(rows(4000), 8 * args.batch_size)
for _ in range(args.epochs):
    for batch in loader:
        update(optimizer, error(model, *batch))
    validate(model, held_out)
