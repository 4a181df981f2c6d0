"""A small image classifier, as a script and as factories, that can be made to take longer.

`regressions.py` copies it into a repository, beside an `extra.py` with the shares of time to add.
"""

import time

import torch
from extra import IN_LOADER, IN_MODEL
from torch import nn


def stretch(since: float, share: float) -> None:
    """Busy, like real work, and in proportion to it, so that the true change is known."""
    end = time.thread_time() + share * (time.thread_time() - since)
    while time.thread_time() < end:
        pass


class Network(nn.Sequential):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        start, output = time.thread_time(), super().forward(images)
        stretch(start, 0 if self.training else IN_MODEL)
        return output


def network() -> nn.Module:
    return Network(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )


def loader() -> torch.utils.data.DataLoader:
    last = time.thread_time()

    def collate(samples: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
        nonlocal last
        batch = torch.utils.data.default_collate(samples)
        # A longer gap than this is no step: the loader was not in use.
        stretch(last, IN_LOADER if time.thread_time() - last < 0.1 else 0)
        last = time.thread_time()
        return batch

    data = torch.utils.data.TensorDataset(torch.randn(2048, 3, 32, 32), torch.arange(2048) % 10)
    return torch.utils.data.DataLoader(data, 16, shuffle=True, collate_fn=collate)


if __name__ == "__main__":
    model, batches = network(), loader()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(100):
        for images, labels in batches:
            began = time.thread_time()
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            stretch(began, IN_MODEL)
