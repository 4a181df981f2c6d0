"""Only the test at the end needs much memory."""

import torch
from parts import Model, arguments, error, rows, update, validate
from torch.utils.data import DataLoader

args = arguments(epochs=3)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1280), args.batch_size, shuffle=True)

for _ in range(args.epochs):
    for batch in loader:
        update(optimizer, error(model, *batch))
model.mebibytes[False] = 8
validate(model, DataLoader(rows(800), args.batch_size))
