"""A thread reads ahead into a queue of 60 batches, which fills slowly."""

import queue
import threading
import time

import torch
from parts import Model, arguments, update
from torch.utils.data import DataLoader

args = arguments(epochs=1)


def read(indices):
    time.sleep(0.025)
    return torch.ones(len(indices), 2**14)


def ahead(loader):
    batches = queue.Queue(60)

    def fill():
        for batch in loader:
            batches.put(batch)
        batches.put(None)

    threading.Thread(target=fill, daemon=True).start()
    yield from iter(batches.get, None)


model = Model(training=0)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(args.epochs):
    for batch in ahead(DataLoader(range(4800), args.batch_size, collate_fn=read)):
        update(optimizer, model(batch[:, :8]).square().mean())
