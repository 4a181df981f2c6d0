"""One sample in 800 is eight times as long, and its batch is padded to it."""

import torch
from parts import Model, arguments, update
from torch.utils.data import DataLoader

args = arguments(epochs=3)
data = [torch.randn(64 if index % 800 == 7 else 8, 8) for index in range(1600)]


def padded(samples):
    return torch.nn.utils.rnn.pad_sequence(samples, batch_first=True)


model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(args.epochs):
    for batch in DataLoader(data, args.batch_size, shuffle=True, collate_fn=padded):
        model.mebibytes[True] = batch.shape[1] / 8
        update(optimizer, model(batch).square().mean())
