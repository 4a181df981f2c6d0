"""An ordinary training script: it learns to guess the next letter of Python's own manual.

Tune it with `batchfit tune train.py`.
"""

import argparse
from pydoc_data.topics import topics

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--lr", type=float, default=0.002)
parser.add_argument("--epochs", type=int, default=5)
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
text = " ".join(" ".join(topics.values()).lower().split()).encode("ascii", "ignore")
windows = torch.tensor(list(text)).unfold(0, 7, 1)
windows = windows[torch.randperm(len(windows))[:110_000]]
training, held_out = windows[:100_000], windows[100_000:].to(device)
loader = DataLoader(TensorDataset(training), args.batch_size, shuffle=True)

model = nn.Sequential(
    nn.Embedding(128, 16), nn.Flatten(), nn.Linear(6 * 16, 128), nn.ReLU(), nn.Linear(128, 128)
).to(device)
optimizer = torch.optim.AdamW(model.parameters(), args.lr)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)

for epoch in range(args.epochs):
    for (letters,) in loader:
        letters = letters.to(device)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(letters[:, :-1]), letters[:, -1]).backward()
        optimizer.step()
    schedule.step()
    with torch.no_grad():
        accuracy = (model(held_out[:, :-1]).argmax(1) == held_out[:, -1]).float().mean()
    print(f"epoch {epoch}: accuracy {accuracy:.1%}")
    torch.save(model.state_dict(), "model.pt")
