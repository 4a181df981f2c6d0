"""A small transformer learns where the words of Python's own manual end. Its batch of 128 is made
of many tiny ones.

batchfit tune classify_text.py -- --batch-size {batch_size} --accumulate {accumulation_steps}
"""

import argparse
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--accumulate", type=int, default=64)
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--epochs", type=int, default=2)
args = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
windows = torch.tensor(list(text)).unfold(0, 9, 9)[:25_600]
data = TensorDataset(windows[:, :-1], (windows[:, -1] == ord(" ")).long())
model = nn.Sequential(
    nn.Embedding(128, 32),
    nn.TransformerEncoderLayer(32, nhead=2, dim_feedforward=64, batch_first=True),
    nn.Flatten(),
    nn.Linear(8 * 32, 2),
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), args.lr)

for epoch in range(args.epochs):
    for step, (letters, labels) in enumerate(DataLoader(data, args.batch_size, shuffle=True), 1):
        loss = nn.functional.cross_entropy(model(letters.to(device)), labels.to(device))
        (loss / args.accumulate).backward()
        if step % args.accumulate == 0:
            optimizer.step()
            optimizer.zero_grad()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
