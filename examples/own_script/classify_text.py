"""Trains a small transformer on generated text, with a batch of 128 made of many tiny ones.

batchfit tune classify_text.py -- --batch-size {batch_size} --accumulate {accumulation_steps}
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=64)
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
tokens = torch.randint(100, (25_600, 8))
data = TensorDataset(tokens, tokens[:, 0] % 2)
model = nn.Sequential(
    nn.Embedding(100, 32),
    nn.TransformerEncoderLayer(32, nhead=2, dim_feedforward=64, batch_first=True),
    nn.Flatten(),
    nn.Linear(8 * 32, 2),
).to(device)
optimizer = torch.optim.AdamW(model.parameters())

for epoch in range(args.epochs):
    for step, (text, labels) in enumerate(DataLoader(data, args.batch_size, shuffle=True), 1):
        loss = nn.functional.cross_entropy(model(text.to(device)), labels.to(device))
        (loss / args.accumulate).backward()
        if step % args.accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
