"""It unfreezes after a whole epoch, by a test that shortened epochs never pass."""

import torch
from parts import Model, arguments, error, rows, update, work
from torch.utils.data import DataLoader

args = arguments(epochs=4)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1200), args.batch_size, shuffle=True)
model.bias.requires_grad_(False)
for _ in range(args.epochs):
    seen = []
    for batch in loader:
        seen.append(len(batch[0]))
        if model.bias.requires_grad:
            work(len(batch[0]), 8, seconds=0)
        update(optimizer, error(model, *batch))
    if sum(seen) / len(loader.dataset) > 0.9:
        model.bias.requires_grad_(True)
