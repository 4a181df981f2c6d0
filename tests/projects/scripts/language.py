"""A language model with `key=value` settings, hand-sliced batches that come time first, and
accumulation."""

import sys

import torch
from torch import nn

settings = {"batch": 8, "accumulate": 4, "steps": 10**6}
for word in sys.argv[1:]:
    key, value = word.split("=")
    settings[key] = int(value)

text = torch.randint(200, (100_000,))
model = nn.Sequential(
    nn.Embedding(200, 64), nn.TransformerEncoderLayer(64, 4, 256), nn.Linear(64, 200)
)
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(settings["steps"]):
    for _ in range(settings["accumulate"]):
        starts = torch.randint(len(text) - 34, (settings["batch"],))
        window = text[torch.arange(33)[:, None] + starts]
        logits = model(window[:-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), window[1:].flatten()).backward()
    optimizer.step()
    optimizer.zero_grad()
