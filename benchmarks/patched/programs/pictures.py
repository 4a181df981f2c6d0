"""Decodes, crops and flips JPEG files, with flags for its size and its workers."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--epochs", type=int, default=8)
args = parser.parse_args()

torch.manual_seed(0)
augment = [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip()]
data = datasets.ImageFolder("../images", transforms.Compose([*augment, transforms.ToTensor()]))
loader = DataLoader(data, batch_size=args.batch_size, shuffle=True, num_workers=args.workers)
model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32 * 30 * 30, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
for _ in range(args.epochs):
    for pictures, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(pictures), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")
