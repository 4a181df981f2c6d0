"""Reads each sample from a stand-in for network storage, which sleeps."""

import json
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

settings = json.loads(Path("remote.json").read_text())
torch.manual_seed(0)


class Stored(Dataset):
    def __init__(self, rows):
        self.inputs = torch.randn(rows, 64)

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        time.sleep(0.001)
        return self.inputs[index], self.inputs[index, :4].argmax()


model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=settings["lr"])
loader = DataLoader(Stored(30_000), batch_size=settings["batch_size"], shuffle=True)
for _ in range(settings["epochs"]):
    for inputs, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")
