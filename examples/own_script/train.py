"""An ordinary training script. Tune it with `batchfit tune train.py -- --epochs 5`."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--epochs", type=int, default=3)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
data = TensorDataset(torch.randn(20_000, 64), torch.randint(10, (20_000,)))
model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(args.epochs):
    for inputs, labels in DataLoader(data, args.batch_size, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
    torch.save(model.state_dict(), "model.pt")
