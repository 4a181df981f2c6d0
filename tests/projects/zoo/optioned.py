"""Models that take an option well, badly or not at all."""

import os
import time

import torch
from torch import nn


def _block():
    return nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())


class Pictures(nn.Module):
    """`when_last` is what it does in channels-last: views, crashes, errs, or stops waiting."""

    def __init__(self, when_last=None):
        super().__init__()
        self.blocks = nn.Sequential(nn.Conv2d(3, 4, 1), _block(), _block())
        self.head, self.when_last = nn.Linear(4 * 8 * 8, 4), when_last

    def forward(self, x):
        x = self.blocks(x)
        if self.when_last is None:
            return self.head(x.flatten(1))
        is_last = not x.is_contiguous()
        if self.when_last == "views":
            return self.head(x.view(len(x), -1))
        if is_last and self.when_last == "crashes":
            os.abort()
        time.sleep(0.002 if is_last else 0.02)
        return self.head(x.flatten(1)) * (-3 if is_last and self.when_last == "errs" else 1)


class Broken(nn.Linear):
    """The compiler cannot follow it through."""

    def __init__(self):
        super().__init__(8, 4)

    def forward(self, x):
        x = x.sin()
        torch._dynamo.graph_break()
        return super().forward(x).mean(1) if x.dim() > 2 else super().forward(x)


class ByLength(Broken):
    """Its loop is compiled anew for each length."""

    def forward(self, x):
        return sum(nn.Linear.forward(self, x[:, step]) for step in range(x.shape[1]))


def ragged(size):
    return torch.rand(size, int(torch.randint(2, 20, ())), 8), torch.randint(4, (size,))


def rmsprop(model):
    return torch.optim.RMSprop(model.parameters(), 1e-6)
