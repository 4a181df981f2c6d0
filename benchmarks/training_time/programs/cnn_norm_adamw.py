"""A CNN with BatchNorm and AdamW, for a number of epochs, in one cycle."""

import torch
from data import arguments, clothes, show
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEFAULTS = {"batch_size": 16, "lr": 0.003, "epochs": 4}


def dataset(part="train", count=16000):
    return TensorDataset(*map(torch.from_numpy, clothes(part, count, 14)))


def build():
    return nn.Sequential(
        nn.Unflatten(1, (1, 14)),
        nn.Conv2d(1, 8, 3, 2, 1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Conv2d(8, 16, 3, 2, 1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(256, 10),
    )


def loss_of(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])


def optimizer_for(model, rate):
    return torch.optim.AdamW(model.parameters(), rate)


if __name__ == "__main__":
    args = arguments(**DEFAULTS)
    torch.manual_seed(args.seed)
    model = build()
    optimizer = optimizer_for(model, args.lr)
    loader = DataLoader(dataset(), args.batch_size, shuffle=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, args.epochs * len(loader))
    for _ in range(args.epochs):
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    images, labels = dataset("t10k", 10000).tensors
    with torch.no_grad():
        show(accuracy=(model(images).argmax(1) == labels).float().mean().item())
