"""PyTorch loaders with the habits of real projects, and a model that records what it gets."""

import random

import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data

SHORT, LONG = 4, 200


class Recorder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.seen = nn.Embedding(10, 3), []

    def forward(self, input_ids):
        self.seen.append(input_ids)
        return self.embed(input_ids).mean(1)


def loss(model, batch):
    return model(batch["input_ids"]).sum()


def sentences(count=400):
    """One in ten is long."""
    return [torch.randint(1, 10, (SHORT if n % 10 else LONG,)) for n in range(count)]


class Stream(data.IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


def _fixed_pack(rows):
    return {"input_ids": torch.cat(rows * 64)[None, :64]}


def _pack_to_multiple(rows):
    ids = torch.cat(rows)
    return {"input_ids": nn.functional.pad(ids, (0, -len(ids) % 256))[None]}


COLLATES = {
    "pad": lambda rows: {"input_ids": pad_sequence(rows, batch_first=True)},
    "time_first": lambda rows: {"input_ids": pad_sequence(rows)},
    "pack": lambda rows: {"input_ids": torch.cat(rows)[None]},
    "pack_to_multiple": _pack_to_multiple,
    "halve": lambda rows: {"input_ids": pad_sequence(rows[::2], batch_first=True)},
    "unique": lambda rows: {
        "input_ids": torch.cat([*{id(row): row for row in rows}.values()])[None]
    },
    "first": lambda rows: {"input_ids": rows[0][None]},
    "at_most_six": lambda rows: {"input_ids": pad_sequence(rows[:6], batch_first=True)},
    "fixed_pack": _fixed_pack,
}


def loader(collate="pad", stream=False, ordered=False, **options):
    rows = sorted(sentences(), key=len) if ordered else sentences()
    options |= {"shuffle": not (ordered or stream), "collate_fn": COLLATES[collate]}
    return data.DataLoader(Stream(rows) if stream else rows, 16, **options)


class Buckets:
    """Reads its batch size on each pass."""

    def __init__(self, rows, batch_size):
        self.rows, self.batch_size = rows, batch_size

    def __iter__(self):
        order = sorted(range(len(self.rows)), key=lambda n: len(self.rows[n]))
        groups = [order[n : n + self.batch_size] for n in range(0, len(order), self.batch_size)]
        return iter(random.sample(groups, len(groups)))


class BuiltBuckets(Buckets):
    """Has the attribute, but has made its batches already."""

    def __init__(self, rows, batch_size):
        super().__init__(rows, batch_size)
        self.groups = list(super().__iter__())

    def __iter__(self):
        return iter(self.groups)


def sampled(kind):
    rows = sentences()
    options = {
        "buckets": {"batch_sampler": Buckets(rows, 10)},
        "built_buckets": {"batch_sampler": BuiltBuckets(rows, 10)},
        "listed": {"batch_sampler": list(Buckets(rows, 10))[:7]},
        "subset": {"batch_sampler": data.BatchSampler(range(50), 16, drop_last=True)},
        "oversampled": {"sampler": data.RandomSampler(rows, num_samples=900), "batch_size": 8},
        "drop_last": {"batch_size": 16, "drop_last": True},
    }
    return data.DataLoader(rows, collate_fn=COLLATES["pad"], **options[kind])


def finished_batches(stream):
    batches = [(torch.rand(16, 8), torch.randint(4, (16,)))] * 20
    return Stream(batches) if stream else batches


def make_batch(size, collate="pad", always=None, most=10**6):
    lengths = random.choices(range(20, 30), k=always or min(size, most))
    return COLLATES[collate]([torch.ones(length, dtype=torch.int64) for length in lengths])


class Files(data.Dataset):
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return torch.zeros(8), Image.open(self.files[index]).convert("RGB").width % 4


def files(names, workers):
    return data.DataLoader(Files(names), 2, num_workers=workers)
