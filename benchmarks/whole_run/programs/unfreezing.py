"""From the third epoch on, more is trained: a step is slower and needs four times the memory."""

import torch
from parts import Model, arguments, error, rows, update, work
from torch.utils.data import DataLoader

args = arguments(epochs=4)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1000), args.batch_size, shuffle=True)

for epoch in range(args.epochs):
    is_thawed = epoch >= 2
    model.weight.requires_grad_(is_thawed)
    for batch in loader:
        if is_thawed:
            work(len(batch[0]), 8)
        update(optimizer, error(model, *batch))
