"""Tunes a model and a dataset that exist only in this script, and prints the loop to use."""

import torch

import batchfit

model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
dataset = torch.utils.data.TensorDataset(torch.rand(8192, 64), torch.randint(10, (8192,)))

report = batchfit.tune(model=model, dataset=dataset, limits={"max_batch_size": 256})
print(report.recommendation.reason)
print(report.snippet("torch"))
