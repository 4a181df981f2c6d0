"""The contract's models and data in PyTorch."""

import functools
import time

import quirks
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, quirk=None, log_file=None):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Dropout(0.5), nn.Linear(32, 4))
        self.quirk, self.log_file = quirk, log_file

    def forward(self, x):
        if self.quirk or self.log_file:
            quirks.act(self.quirk, x.shape, self.log_file)
        if self.quirk == "oom" and len(x) > 8:
            x = x + (x.sum() + torch.ones(2**22, 2**22)).softmax(0).max()
        if self.quirk == "broken":
            return x @ torch.ones(5, 5)
        if self.quirk == "stays_fp32":
            with torch.autocast("cpu", enabled=False):
                return self.layers(x)
        output = self.layers(x)
        if self.quirk == "overflows":
            return output * 1e4 * 1e4
        if self.quirk == "infinite":
            return output * output * 1e30 * 1e30
        if self.quirk == "large_gradients":
            return output * 30
        return (output + 3000).relu() - 3000 if self.quirk == "rounds_away" else output


def pixels():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Sequences(nn.Module):
    def __init__(self, log_file):
        super().__init__()
        self.embed, self.log_file = nn.Embedding(50, 4), log_file

    def forward(self, ids):
        quirks.act(None, ids.shape, self.log_file)
        return self.embed(ids).mean(1)


def sequences():
    def pad(samples):
        ids = nn.utils.rnn.pad_sequence([ids for ids, _ in samples], batch_first=True)
        return ids, torch.tensor([label for _, label in samples])

    samples = [(torch.ones(length, dtype=torch.int64), 1) for length in quirks.lengths()]
    return torch.utils.data.DataLoader(samples, 16, collate_fn=pad)


def make_batch(size):
    return torch.rand(min(size, 8), 8), torch.randint(4, (min(size, 8),))


def loss(model, batch):
    return model(batch[0]).abs().mean()


def vector_loss(model, batch):
    return model(batch[0])


def optimizer(model):
    return torch.optim.RMSprop(model.parameters(), 1e-6)


def not_a_model():
    return 3


def not_an_optimizer(model):
    return 3


def rows(batch_size=None):
    samples = torch.utils.data.TensorDataset(*make_batch(8))
    return torch.utils.data.DataLoader(samples, batch_size) if batch_size else samples


@torch.compiler.assume_constant_result
def _record(*facts):
    return quirks.record(*facts)


class Recording(nn.Linear):
    def __init__(self, file):
        super().__init__(8, 4)
        self.file = file

    def forward(self, x):
        output = super().forward(x)
        _record(self.file, len(x), output.dtype, torch.compiler.is_compiling())
        return output


def alone():
    return quirks.only_one(Net)


partial_optimizer = functools.partial(torch.optim.SGD, lr=1e-6)


class WithSpare(Net):
    def __init__(self, width):
        super().__init__()
        self.spare = nn.Parameter(torch.ones(width))


Criterion = nn.CrossEntropyLoss


class Recomputed(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(8, 16), middle, nn.Linear(16, 4)

    def forward(self, x):
        return self.last(checkpoint(self.middle, self.first(x), use_reentrant=False))


def learner(is_normalised=False):
    return Recomputed(nn.BatchNorm1d(16) if is_normalised else nn.Dropout(0.3))


def learnable():
    inputs = torch.randn(600, 8, generator=torch.Generator().manual_seed(0))
    samples = torch.utils.data.TensorDataset(inputs, inputs[:, :4].argmax(1))
    return torch.utils.data.DataLoader(samples, 4, shuffle=True)


def slow_learner():
    """A step takes as long at any size."""
    model = learner()
    model.register_forward_hook(lambda *_: time.sleep(0.003))
    return model
