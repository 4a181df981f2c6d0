"""Data for the zoo's models."""

import time

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

LONG = 3000


class Sentences(Dataset):
    """Short, except for one."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return torch.ones(LONG if index == 77 else 5 + index % 7, dtype=torch.int64), index % 4


class SentenceStream(IterableDataset):
    def __iter__(self):
        return (Sentences(100)[index] for index in range(100))


def pad(samples):
    sentences, labels = zip(*samples, strict=True)
    return pad_sequence(list(sentences), batch_first=True), torch.tensor(labels)


def sentences(size):
    return DataLoader(Sentences(size), batch_size=2, shuffle=True, collate_fn=pad)


def unpadded_sentences():
    return Sentences(50)


def sentence_stream():
    return DataLoader(SentenceStream(), batch_size=2, collate_fn=pad)


def table(size):
    return TensorDataset(torch.rand(size, 8), torch.randint(4, (size,)))


def every_other(samples):
    return torch.utils.data.default_collate(samples[::2])


def filtered():
    return DataLoader(table(100), collate_fn=every_other)


def _parts(size):
    return torch.rand(size, 8), torch.randint(50, (size, 6)), torch.randint(4, (size,))


def nested_tuple(size):
    features, ids, labels = _parts(size)
    return (features, ids), labels


def flat_tuple(size):
    return _parts(size)


def keywords(size):
    return dict(zip(("features", "ids", "labels"), _parts(size), strict=True))


def keywords_and_targets(size):
    features, ids, labels = _parts(size)
    return {"features": features, "ids": ids}, labels


def ragged_images(size):
    images = [torch.rand(3, 8 + n, 12) for n in range(size)]
    return images, [{"boxes": torch.rand(1 + n, 4)} for n in range(size)]


def pairs(size):
    return {"left": torch.rand(size, 8), "right": torch.rand(size, 8)}


def at_most_three(size):
    return torch.rand(min(size, 3), 8), torch.randint(4, (min(size, 3),))


def slow_rows(pause=0.02):
    class Rows(torch.utils.data.Dataset):
        def __len__(self):
            return 1000

        def __getitems__(self, indices):
            time.sleep(pause * len(indices))
            return [self[index] for index in indices]

        def __getitem__(self, index):
            return torch.zeros(8), index % 4

    return Rows()
