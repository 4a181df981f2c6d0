"""A text classifier on sentences of varying length: `batchfit tune job.yaml`."""

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

WORDS, CLASSES = 1000, 4


class Classifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, width)
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, CLASSES))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.embed(ids)).mean(1)


def make_model(width: int) -> nn.Module:
    return Classifier(width)


def pad(samples: list[tuple[torch.Tensor, int]]) -> tuple[torch.Tensor, torch.Tensor]:
    sentences, labels = zip(*samples, strict=True)
    return pad_sequence(list(sentences), batch_first=True), torch.tensor(labels)


def make_loader() -> DataLoader:
    samples = [(torch.randint(WORDS, (8 + n % 57,)), n % CLASSES) for n in range(5000)]
    return DataLoader(samples, batch_size=16, shuffle=True, collate_fn=pad)
