"""accelerate's loop, with its batch size in a constant and a validation that gathers."""

import time

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

BATCH_SIZE = 8
LEARNING_RATE = 0.002

accelerator = Accelerator()
torch.manual_seed(0)
rows = torch.randn(8192, 16)
data = TensorDataset(rows, (rows[:, 0] > 0).long())
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
loader, held_out = DataLoader(data, BATCH_SIZE, shuffle=True), DataLoader(data, 100)
model, optimizer, loader, held_out = accelerator.prepare(model, optimizer, loader, held_out)
for _ in range(3):
    model.train()
    for x, y in loader:
        time.sleep(0.002)
        accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    with torch.no_grad():
        hits = [accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in held_out]
    accelerator.print("accuracy", torch.cat(hits).float().mean().item())
