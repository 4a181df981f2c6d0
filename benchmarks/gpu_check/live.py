"""Tunes a live model that has already trained on the device: live.py DEVICE SECONDS MOST."""

import json
import sys

import torch

import batchfit
import nets

device, seconds, most = sys.argv[1:]
place = device.replace("rocm", "cuda")
model = nets.mlp().to(place)
model(torch.rand(8, 64, device=place)).sum().backward()
weights = [weight.detach().clone() for weight in model.parameters()]
rows = torch.utils.data.TensorDataset(torch.rand(4096, 64), torch.randint(10, (4096,)))
loader = torch.utils.data.DataLoader(rows, 4, drop_last=True)
limits = {"time": seconds, "max_batch_size": most}
report = batchfit.tune(
    model=model, dataset=loader, device=device, dtypes="fp32", limits=limits, objective="throughput"
)
is_unchanged = all(map(torch.equal, weights, model.parameters()))
print(json.dumps({"report": report.model_dump(mode="json"), "is_unchanged": is_unchanged}))
