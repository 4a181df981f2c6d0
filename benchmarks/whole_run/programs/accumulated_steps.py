"""It counts updates of four batches each, and draws its batches for ever."""

import torch
from parts import Model, arguments, error, rows
from torch.utils.data import DataLoader

args = arguments(num_updates=80, save_interval=40)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(800), args.batch_size, shuffle=True)


def endless():
    while True:
        yield from loader


updates = 0
for index, batch in enumerate(endless()):
    (error(model, *batch) / 4).backward()
    if (index + 1) % 4 == 0:
        optimizer.step()
        optimizer.zero_grad()
        updates += 1
        if updates % args.save_interval == 0:
            torch.save(model.state_dict(), "last.pt")
        if updates == args.num_updates:
            break
