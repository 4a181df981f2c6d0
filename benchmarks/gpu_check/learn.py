"""A training whose batch is far smaller than it needs to be."""

import sys

import torch
from torch.utils.data import DataLoader

import nets

BATCH_SIZE = 4
LEARNING_RATE = 3e-4

device = sys.argv[1]
model = nets.mlp().to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
for inputs, labels in DataLoader(nets.learnable().dataset, BATCH_SIZE, shuffle=True):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device))
    loss.backward()
    optimizer.step()
