"""Each epoch has larger inputs than the one before."""

import torch
from parts import Model, arguments, error, rows, update
from torch.utils.data import DataLoader

args = arguments(epochs=20)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(256), args.batch_size, shuffle=True)

for epoch in range(args.epochs):
    model.mebibytes[True] = 1 + epoch / 3
    for batch in loader:
        update(optimizer, error(model, *batch))
