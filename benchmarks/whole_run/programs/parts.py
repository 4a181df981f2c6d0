"""What these programs share: a stand-in for a model's work, which sleeps and holds known memory."""

import argparse
import atexit
import mmap
import time

import torch
from torch.utils.data import TensorDataset

# Printed as a program ends.
trained = [0]
atexit.register(lambda: print(f"trained on {trained[0]} samples"))


def arguments(**defaults):
    parser = argparse.ArgumentParser()
    for name, value in {"batch_size": 16, **defaults}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
    return parser.parse_args()


def rows(count):
    inputs = torch.randn(count, 8)
    return TensorDataset(inputs, inputs.sum(1, keepdim=True))


def work(samples, mebibytes, seconds=0.03):
    """Holds `mebibytes` for each sample meanwhile."""
    if size := int(samples * mebibytes * 2**20):
        held = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        held.madvise(mmap.MADV_HUGEPAGE)  # so that taking it costs little time
        held[::4096] = bytes(-(-size // 4096))
    time.sleep(seconds)


class Model(torch.nn.Linear):
    def __init__(self, training=2, evaluating=1):
        super().__init__(8, 1)
        self.mebibytes = {True: training, False: evaluating}

    def forward(self, inputs):
        work(len(inputs), self.mebibytes[self.training])
        trained[0] += len(inputs) * self.training
        return super().forward(inputs)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def error(model, inputs, targets):
    return (model(inputs) - targets).square().mean()


@torch.no_grad()
def validate(model, loader):
    model.eval()
    total = 0.0
    for batch in loader:
        total += error(model, *batch).item()
    model.train()
    return total
