"""A small classifier whose steps have a fixed cost. It runs for a number of updates."""

import argparse
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--grad-accum", type=int, default=1)
parser.add_argument("--learning-rate", type=float, default=0.02)
parser.add_argument("--max-steps", type=int, default=3000)
parser.add_argument("--warmup-steps", type=int, default=100)
parser.add_argument("--rows", type=int, default=20_000)
parser.add_argument("--pause", type=float, default=0.002)
parser.add_argument("--kind", default="plain", choices=["plain", "norm", "summed", "negatives"])
args = parser.parse_args()

inputs = torch.randn(args.rows, 16, generator=torch.Generator().manual_seed(0))
loader = DataLoader(TensorDataset(inputs, inputs[:, :4].argmax(1)), args.batch_size, shuffle=True)
middle = nn.BatchNorm1d(32) if args.kind == "norm" else nn.Dropout(0.1)
model = nn.Sequential(nn.Linear(16, 32), middle, nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), args.learning_rate)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=args.warmup_steps)


def loss_of(outputs, labels):
    if args.kind == "negatives":
        outputs, labels = outputs @ outputs.T, torch.arange(len(labels))
    reduction = "sum" if args.kind == "summed" else "mean"
    return nn.functional.cross_entropy(outputs, labels, reduction=reduction)


batches = updates = samples = 0
while updates < args.max_steps:
    for batch, labels in loader:
        time.sleep(args.pause)
        (loss_of(model(batch), labels) / args.grad_accum).backward()
        batches, samples = batches + 1, samples + len(batch)
        if batches % args.grad_accum == 0:
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            updates += 1
        if updates >= args.max_steps:
            break
print(samples, (model.eval()(inputs).argmax(1) == inputs[:, :4].argmax(1)).float().mean().item())
