"""DistributedDataParallel under torchrun: NCCL on GPUs, and Gloo on the CPU."""

import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

BATCH_SIZE = 8

on_cpu = sys.argv[1] == "cpu"
device = torch.device("cpu" if on_cpu else f"cuda:{os.environ['LOCAL_RANK']}")
if not on_cpu:
    torch.cuda.set_device(device)
dist.init_process_group("gloo" if on_cpu else "nccl")
rows = torch.randn(16384, 256)
layers = torch.nn.Sequential(torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 1))
model = torch.nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    for batch in DataLoader(rows, BATCH_SIZE, sampler=DistributedSampler(rows)):
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()
dist.destroy_process_group()
