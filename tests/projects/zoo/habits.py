"""Small models with the habits of popular repositories, each of which can hide part of a step."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

SEEN = []


class Decoder(nn.Module):
    """Takes a short cut when it gets no targets."""

    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(90, 6), nn.Linear(6, 90)

    def forward(self, tokens, targets=None):
        hidden = self.words(tokens)
        if targets is None:
            return self.out(hidden[:, [-1]]), None
        logits = self.out(hidden)
        return logits, F.cross_entropy(logits.view(-1, 90), targets.view(-1))


class Sentiment(Decoder):
    def forward(self, tokens, labels=None):
        logits = self.out(self.words(tokens).mean(1))
        return logits if labels is None else F.cross_entropy(logits, labels)


class Branched(nn.Module):
    def __init__(self, idle):
        super().__init__()
        self.used, self.spare = nn.Linear(8, 4), nn.Linear(8, idle)

    def forward(self, x):
        return self.used(x)


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(8, 4) for _ in range(8))

    def forward(self, x):
        return self.experts[0](x)


def last_layer_only(model):
    return torch.optim.SGD(model.layers[-1].parameters(), 1e-6)


class Tagger(nn.Module):
    def __init__(self, turns=False):
        super().__init__()
        self.lstm, self.out, self.long_runs = nn.LSTM(8, 5), nn.Linear(5, 4), turns

    def forward(self, x):
        return self.out(self.lstm(x.transpose(0, 1) if self.long_runs else x)[0])


class Remembering(nn.Linear):
    """Keeps something of the last batch, in the way named."""

    def __init__(self, how):
        super().__init__(8, 4)
        self.how, self.last, self.memory = how, None, {"rows": []}
        self.register_buffer("filled", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        SEEN.append(len(x))
        output = super().forward(x)
        if self.how == "attribute":
            output = output if self.last is None else output + self.last
            self.last = output.detach() / 2
        elif self.how == "nested":
            self.memory["rows"] = [*self.memory["rows"][:1], len(x)]
            assert len(set(self.memory["rows"])) == 1
        elif self.how == "buffer":
            assert self.filled % len(x) == 0
            self.filled += len(x)
        return output


def with_modes(trains):
    """The middle layer is in the other mode."""
    model = nn.Sequential(nn.Linear(8, 4), nn.Dropout(), nn.Dropout()).train(trains)
    model[1].train(not trains)
    return model


class Segmenter(nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 1)

    def forward(self, x):
        return super().forward(x)


class Fusing(Segmenter):
    def forward(self, left, right):
        return super().forward(left + right)


@dataclass
class Scans:
    image: torch.Tensor
    label: torch.Tensor


def scans(size, form):
    image, mask = torch.rand(size, 3, 5, 5), torch.randint(4, (size, 5, 5))
    return {
        "mask": {"image": image, "mask": mask},
        "extras": {"id": torch.arange(size), "img": image, "label": mask[:, None], "file": "a"},
        "object": Scans(image, mask),
        "indexed": [image, mask, torch.arange(size)],
        "unknown": {"t1": image, "t2": image + 1, "label": mask},
    }[form]


def popping_loss(model, batch):
    mask = batch.pop("mask")
    return F.cross_entropy(model(batch["image"]), mask)


def needs_a_package():
    import no_such_package  # noqa: F401
