"""The smallest real model, for checks in which it does not matter."""

import torch


def build() -> torch.nn.Module:
    return torch.nn.Linear(8, 4)
