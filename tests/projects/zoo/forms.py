"""Each form of batch, with a model that takes it. A sample's values are its number."""

import collections
import dataclasses

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, default_collate

Pair = collections.namedtuple("Pair", "x y")


class OneInput(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(2, 3)), []

    def forward(self, x):
        self.seen.append(x[:, 0].int().tolist())
        return x @ self.weight


class TwoInputs(OneInput):
    def forward(self, a, b):
        return super().forward(a + b)


class OwnLoss(OneInput):
    def forward(self, x, labels=None):
        output = super().forward(x)
        if labels is None:
            return {"logits": output}
        return {"loss": torch.nn.functional.cross_entropy(output, labels), "logits": output}


class TwoHeads(OneInput):
    def forward(self, x):
        return (output := super().forward(x)), output[:, :1]


class Tagger(OneInput):
    def forward(self, x):
        return super().forward(x)[:, None].repeat(1, 5, 1)


class Whole(OneInput):
    def forward(self, batch):
        return super().forward(batch.x)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


_SAMPLES = {
    "pair": ("OneInput", lambda x: (x, 1)),
    "regression": ("OneInput", lambda x: (x, torch.ones(3))),
    "heads": ("TwoHeads", lambda x: (x, 1)),
    "tokens": ("Tagger", lambda x: (x, torch.ones(5, dtype=torch.int64))),
    "triple": ("TwoInputs", lambda x: (x, 0 * x, 1)),
    "nested": ("TwoInputs", lambda x: ((x, 0 * x), 1)),
    "named": ("TwoInputs", lambda x: {"a": x, "b": 0 * x, "labels": 1}),
    "named_and_targets": ("TwoInputs", lambda x: ({"a": x, "b": 0 * x}, 1)),
    "own_loss": ("OwnLoss", lambda x: {"x": x, "labels": 1}),
    "namedtuple": ("OneInput", lambda x: Pair(x, 1)),
    "unlabelled": ("OneInput", lambda x: x),
    "object": ("Whole", lambda x: x),
}
MODELS = {form: model for form, (model, _) in _SAMPLES.items()}


def data(form):
    samples = [_SAMPLES[form][1](torch.full((2,), float(n))) for n in range(12)]
    if form == "object":
        return DataLoader(samples, 3, collate_fn=lambda rows: Batch(torch.stack(rows)))
    return samples


class _Stream(IterableDataset):
    def __iter__(self):
        return iter(range(8))


def _collate(numbers):
    return default_collate([(torch.full((2,), 100.0 + n), 1) for n in numbers])


def fixed_batches(size):
    return list(BatchSampler(range(8), size, drop_last=False))


def loader(kind):
    """Of the first 8 samples, whose numbers the collate function raises by 100."""
    options = {
        "sampler": {"batch_size": 2, "sampler": range(8)},
        "batch_sampler": {"batch_sampler": BatchSampler(range(8), 2, drop_last=False)},
        "fixed_sampler": {"batch_sampler": fixed_batches(2)},
        "stream": {"batch_size": 2},
    }
    samples = _Stream() if kind == "stream" else range(12)
    return DataLoader(samples, collate_fn=_collate, **options[kind])


def make_batch(size, first):
    return default_collate([(torch.full((2,), float(first + n)), 1) for n in range(size)])
