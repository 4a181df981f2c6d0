"""Text, speech and graph projects: a model, its loader and its loop's loss."""

import random

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn
from torch.utils import data


def _ids(length):
    return torch.randint(1, 20, (length,))


class Graphs:
    """Several graphs joined into one."""

    def __init__(self, rows):
        self.x = torch.cat([x for x, _, _ in rows])
        self.edge_index = torch.cat([edges + 7 * n for n, (_, edges, _) in enumerate(rows)], 1)
        self.batch = torch.arange(len(rows)).repeat_interleave(7)
        self.y, self.num_graphs = torch.tensor([y for _, _, y in rows]), len(rows)


class GraphNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.message, self.head = nn.Linear(5, 8), nn.Linear(8, 3)

    def forward(self, data):
        (start, end), nodes = data.edge_index, self.message(data.x)
        nodes = nodes.index_add(0, end, nodes[start]).relu()
        return self.head(nodes.new_zeros(data.num_graphs, 8).index_add(0, data.batch, nodes))


def molecules(batch_size=8):
    rows = [(torch.rand(7, 5), torch.randint(7, (2, 12)), n % 3) for n in range(50)]
    return data.DataLoader(rows, batch_size, shuffle=True, collate_fn=Graphs)


def classify_graphs(model, batch):
    return functional.cross_entropy(model(batch), batch.y)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(20, 6), nn.Linear(8, 20)
        self.encoder, self.decoder = nn.GRU(6, 8), nn.GRUCell(6, 8)

    def forward(self, src, trg, teacher_forcing_ratio=0.5):
        hidden, word, scores = self.encoder(self.embed(src))[1][0], trg[0], []
        for truth in trg[1:]:
            hidden = self.decoder(self.embed(word), hidden)
            scores.append(self.out(hidden))
            word = truth if random.random() < teacher_forcing_ratio else scores[-1].argmax(1)
        return torch.stack(scores)


def _time_first(rows):
    return tuple(rnn.pad_sequence(side) for side in zip(*rows, strict=True))


def translations(batch_size=8):
    rows = [(_ids(9), _ids(6)) for _ in range(50)]
    return data.DataLoader(rows, batch_size, collate_fn=_time_first)


def translate(model, batch):
    return functional.cross_entropy(model(*batch).flatten(0, 1), batch[1][1:].flatten())


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.head = nn.GRU(5, 8, batch_first=True), nn.Linear(8, 2)

    def forward(self, packed):
        return self.head(self.recurrent(packed)[1][-1])


def _pack(rows):
    series, labels = zip(*rows, strict=True)
    return rnn.pack_sequence(series, enforce_sorted=False), torch.tensor(labels)


def recordings(batch_size=8):
    rows = [(torch.rand(3 + n % 5, 5), n % 2) for n in range(50)]
    return data.DataLoader(rows, batch_size, shuffle=True, collate_fn=_pack)


def classify(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


class Recognizer(nn.Module):
    def __init__(self):
        super().__init__()
        self.listen, self.spell = nn.Conv1d(5, 8, 3, padding=1), nn.Linear(8, 20)

    def forward(self, x, lengths=None):
        frames = self.listen(x).permute(2, 0, 1)
        if lengths is not None:
            frames = frames * (torch.arange(len(frames))[:, None] < lengths)[..., None]
        return self.spell(frames).log_softmax(2)


def _joined(rows):
    sounds, texts = zip(*rows, strict=True)
    lengths = [torch.tensor([part.shape[-1] for part in parts]) for parts in (sounds, texts)]
    return torch.stack(sounds), torch.cat(texts), *lengths


def utterances(batch_size=8):
    rows = [(torch.rand(5, 16), _ids(2 + n % 3)) for n in range(50)]
    return data.DataLoader(rows, batch_size, collate_fn=_joined)


def align(model, batch):
    sounds, texts, sound_lengths, text_lengths = batch
    return functional.ctc_loss(model(sounds, sound_lengths), texts, sound_lengths, text_lengths)


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(20, 8), nn.Linear(8, 8)
        self.head = nn.Linear(8, 20, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        return self.head(self.mix(self.embed(tokens)))


class Shards(data.IterableDataset):
    def __len__(self):
        return 70

    def __iter__(self):
        for chunk in _ids(70 * 13).view(70, 13):
            yield {"tokens": chunk[:-1], "next": chunk[1:], "shard": "part-0"}


def corpus(batch_size=8):
    return data.DataLoader(Shards(), batch_size, drop_last=True)


def predict(model, batch):
    return functional.cross_entropy(model(batch["tokens"]).transpose(1, 2), batch["next"])
