"""Inference over hand-sliced batches, with no optimizer."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--batchSize", type=int, default=4)
size = parser.parse_args().batchSize

images = torch.randint(256, (4096, 3, 32, 32), dtype=torch.uint8).repeat(32, 1, 1, 1)
model = nn.Sequential(
    nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3, 2), nn.AdaptiveAvgPool2d(1)
).eval()
with torch.inference_mode():
    found = [model(batch / 255).flatten(1).tolist() for batch in images.split(size)]
torch.save(found, "embeddings.pt")
