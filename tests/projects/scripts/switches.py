"""A script with a flag for each option, in each of the usual forms."""

import argparse
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--channels-last", action="store_true")
parser.add_argument("--fused", type=int, default=0)
parser.add_argument("--recompute", choices=["no", "yes"], default="no")
parser.add_argument("--threads", type=int)
parser.add_argument("--ignored", action="store_true")
parser.add_argument("--careless", type=bool, default=False)
args = parser.parse_args()

if args.threads:
    torch.set_num_threads(args.threads)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 2))
if args.channels_last or args.careless:
    model.to(memory_format=torch.channels_last)
optimizer = torch.optim.AdamW(model.parameters(), fused=bool(args.fused))
while True:
    x = torch.rand(args.batch_size, 3, 8, 8)
    output = checkpoint(model, x, use_reentrant=False) if args.recompute == "yes" else model(x)
    output.square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(0.002 if args.channels_last else 0.02)
