"""Every 40 steps it draws samples, which takes four times the memory."""

import torch
from parts import Model, arguments, error, rows, update, work
from torch.utils.data import DataLoader

args = arguments(epochs=12)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(640), args.batch_size, shuffle=True)
step = 0
for _ in range(args.epochs):
    for batch in loader:
        update(optimizer, error(model, *batch))
        step = step + 1
        if step % 40 == 0:
            work(args.batch_size, 8, seconds=0.3)
