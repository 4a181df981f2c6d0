"""The models and data of gpu-check. Nothing here imports batchfit."""

from __future__ import annotations

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

_PIECE = 64 * 2**20


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 10))


def cnn() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def blocks() -> nn.Module:
    repeated = (nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU()) for _ in range(4))
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)]
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), *repeated, *head)


def pictures(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.rand(count, 3, 64, 64), torch.randint(10, (count,))


def loader() -> DataLoader:
    # Few pictures, many times over: an epoch must be long enough at any size.
    few = TensorDataset(*pictures(256))
    return DataLoader(torch.utils.data.ConcatDataset([few] * 16), 4, shuffle=True, drop_last=True)


def learnable() -> DataLoader:
    """For `mlp`: the class is the place of the largest among the first ten inputs."""
    inputs = torch.randn(20_000, 64)
    return DataLoader(TensorDataset(inputs, inputs[:, :10].argmax(1)), 16, shuffle=True)


class Greedy(nn.Module):
    """With more than `above` samples, it fills `takes` bytes besides."""

    def __init__(self, above: int, takes: int) -> None:
        super().__init__()
        self.cnn, self._above, self._takes = cnn(), above, takes

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pieces = self._takes // _PIECE if len(images) > self._above else 0
        held = [images.new_ones(_PIECE // 4) for _ in range(pieces)]
        return self.cnn(images) + 0 * len(held)
