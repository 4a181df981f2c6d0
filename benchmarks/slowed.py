"""A small convolutional network that can be made to take longer by a known share."""

import time

import torch
from torch import nn


class Slowed(nn.Sequential):
    extra = 0.0

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        start = time.perf_counter()
        output = super().forward(images)
        # Busy, like real work, and in proportion to it, so that the machine's noise stays.
        end = start + (1 + self.extra) * (time.perf_counter() - start)
        while time.perf_counter() < end:
            pass
        return output


def build(extra: float) -> nn.Module:
    model = Slowed(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )
    model.extra = extra
    return model
