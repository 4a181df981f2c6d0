"""A loop whose loss is summed over the batch, and scaled for its backward pass."""

import argparse

import learners
import torch
from torch.utils.data import DataLoader

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--lr", type=float, default=1e-2)
parser.add_argument("--unused-lr", type=float, default=0.1)
parser.add_argument("--step-lr", type=float, default=0.0)
parser.add_argument("--updates-after", type=int, default=1)
args = parser.parse_args()

torch.manual_seed(1)
model, scaler = learners.mlp(), torch.amp.GradScaler("cpu", init_scale=64)
optimizer = torch.optim.Adam(model.parameters(), args.lr)
for _ in range(100):
    loader = DataLoader(learners.samples(), args.batch_size, True, drop_last=True)
    for step, (inputs, targets) in enumerate(loader, 1):
        loss = torch.nn.functional.cross_entropy(model(inputs), targets, reduction="sum")
        scaler.scale(loss).backward()
        if step % args.updates_after == 0:
            optimizer.param_groups[0]["lr"] = args.step_lr or args.lr
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
