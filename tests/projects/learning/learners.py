"""Tiny PyTorch models, and samples from which a rule can be learnt."""

import time

import torch
from torch import nn
from torch.utils.data import IterableDataset, TensorDataset


def samples(count=4000):
    inputs = torch.randn(count, 8, generator=torch.Generator().manual_seed(0))
    return TensorDataset(inputs, (inputs[:, 0] > 0) + 2 * (inputs[:, 1] > 0))


def unlabelled():
    return TensorDataset(samples().tensors[0])


def mlp():
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4)
    return nn.Sequential(*layers)


def slow_mlp():
    """Its steps mostly wait, so that other programs hardly change how many a run gets."""
    model = mlp()
    model.register_forward_hook(lambda *_: time.sleep(0.01))
    return model


_KEPT = mlp()


def kept(checkpoint):
    """One model for the whole process, which loads its weights only once."""
    if not hasattr(_KEPT, "is_loaded"):
        _KEPT.load_state_dict(torch.load(checkpoint))
        _KEPT.is_loaded = True
    return _KEPT


def two_rates(model):
    groups = [{"params": model[0].parameters(), "lr": 1e-4}, {"params": model[1:].parameters()}]
    return torch.optim.SGD(groups, lr=1e-3)


class Numbers(IterableDataset):
    def __iter__(self):
        return iter(torch.arange(1000))
