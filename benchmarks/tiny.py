"""The smallest real model, for benchmarks of the service."""

import torch


def build() -> torch.nn.Module:
    return torch.nn.Linear(8, 4)
