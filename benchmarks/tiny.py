"""The smallest real model and data, for checks in which they do not matter."""

import torch


def build() -> torch.nn.Module:
    return torch.nn.Linear(8, 4)


def pictures() -> torch.utils.data.Dataset:
    return torch.utils.data.TensorDataset(torch.rand(1024, 3, 224, 224))
