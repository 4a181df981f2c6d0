"""A training script that first runs the Python code in `before.py`."""

import argparse
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--out")
args = parser.parse_args()
if __name__ == "__main__":
    exec(Path("before.py").read_text())
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    while True:
        model(torch.ones(args.batch_size, 4)).sum().backward()
        optimizer.step()
