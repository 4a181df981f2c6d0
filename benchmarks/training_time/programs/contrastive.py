"""An encoder that matches an image's upper half with its lower one, against in-batch negatives."""

import torch
from data import arguments, clothes, show
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEFAULTS = {"batch_size": 32, "lr": 0.001, "epochs": 5}


def dataset(part="train", count=20000):
    return TensorDataset(torch.from_numpy(clothes(part, count, 14)[0]).flatten(1))


class Towers(nn.ModuleList):
    def forward(self, images):
        halves = zip(self, images.chunk(2, 1), strict=True)
        upper, lower = (nn.functional.normalize(tower(half)) for tower, half in halves)
        return 10 * upper @ lower.T


def build():
    return Towers(nn.Sequential(nn.Linear(98, 96), nn.ReLU(), nn.Linear(96, 32)) for _ in "ab")


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), torch.arange(len(batch[0])))


def optimizer_for(model, rate):
    return torch.optim.AdamW(model.parameters(), rate)


if __name__ == "__main__":
    args = arguments(**DEFAULTS)
    torch.manual_seed(args.seed)
    model = build()
    optimizer = optimizer_for(model, args.lr)
    loader = DataLoader(dataset(), args.batch_size, shuffle=True)
    for _ in range(args.epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
    with torch.no_grad():
        scores = [model(images) for images in dataset("t10k", 10000).tensors[0].split(100)]
    show(accuracy=(torch.stack(scores).argmax(2) == torch.arange(100)).float().mean().item())
