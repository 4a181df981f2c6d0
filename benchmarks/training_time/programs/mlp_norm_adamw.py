"""An MLP with BatchNorm, dropout and AdamW, for a number of updates."""

import torch
from data import arguments, clothes, show
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

DEFAULTS = {"batch_size": 32, "lr": 0.001, "max_steps": 4800}


def dataset(part="train", count=40000):
    return TensorDataset(*map(torch.from_numpy, clothes(part, count, 14)))


def build():
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(196, 128),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(128, 10),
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
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.max_steps)
    step = 0
    while step < args.max_steps:
        for batch in loader:
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()
            schedule.step()
            step += 1
            if step == args.max_steps:
                break
    model.eval()
    images, labels = dataset("t10k", 10000).tensors
    with torch.no_grad():
        show(accuracy=(model(images).argmax(1) == labels).float().mean().item())
