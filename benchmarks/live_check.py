"""Tunes a live model that has already trained on the device, and fails if that changes it."""

import sys

import torch

import batchfit

device = sys.argv[1]
place = device.replace("rocm", "cuda")
model = torch.nn.Linear(64, 4).to(place)
model(torch.rand(8, 64, device=place)).sum().backward()
weights = model.weight.detach().clone()
rows = torch.utils.data.TensorDataset(torch.rand(64, 64), torch.randint(4, (64,)))
report = batchfit.tune(model=model, dataset=rows, device=device, dtypes="fp32", limits={"time": 30})
print(report.recommendation.reason if report.recommendation else report.error)
sys.exit(report.recommendation is None or not torch.equal(weights, model.weight))
