"""The evaluation keeps 100 MiB of outputs, and joins them."""

import torch
from parts import Model, arguments, error, rows, update
from torch.utils.data import DataLoader

args = arguments(epochs=2)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1600), args.batch_size, shuffle=True)
held_out = DataLoader(rows(3200), 32)
for _ in range(args.epochs):
    model.train()
    for batch in loader:
        update(optimizer, error(model, *batch))
    model.eval()
    outputs = []
    with torch.no_grad():
        for inputs, _ in held_out:
            outputs.append(model(inputs).repeat(1, 8192))
    mean = torch.cat(outputs).mean()
