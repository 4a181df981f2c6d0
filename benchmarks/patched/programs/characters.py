"""A recurrent language model without a loader, which counts its steps."""

from pathlib import Path

import torch
from torch import nn

batch_size = 16
length = 32
max_steps = 6000
learning_rate = 2e-3

torch.manual_seed(0)
text = torch.tensor(list(Path(nn.modules.module.__file__).read_bytes()))
embed, recur, head = nn.Embedding(256, 32), nn.GRU(32, 64, batch_first=True), nn.Linear(64, 256)
optimizer = torch.optim.Adam(nn.ModuleList([embed, recur, head]).parameters(), lr=learning_rate)
for _ in range(max_steps):
    window = text[torch.randint(len(text) - length, (batch_size, 1)) + torch.arange(length + 1)]
    logits = head(recur(embed(window[:, :-1]))[0])
    loss = nn.functional.cross_entropy(logits.transpose(1, 2), window[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print(f"loss {loss.item():.4f}")
