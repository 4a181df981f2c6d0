"""A language model with a `generate` of its own, and prompts."""

import torch
from torch import nn


class Bigram(nn.Module):
    def __init__(self, most=1000):
        super().__init__()
        self.table, self.head, self.most = nn.Embedding(32, 8), nn.Linear(8, 32), most

    def generate(self, ids, max_new_tokens, temperature=1.0):
        for _ in range(min(max_new_tokens, self.most)):
            chances = (self.head(self.table(ids[:, -1])) / temperature).softmax(-1)
            ids = torch.cat([ids, torch.multinomial(chances, 1)], 1)
        return ids


def mute():
    return nn.Linear(2, 2)


def texts(longest=9):
    return ["a b", "", "b a b", *["a b a"] * 20, " ".join("a" * longest)]


def rows():
    return [{"input_ids": [3] * length, "label": 1} for length in (2, 7, 3)]


def padded_to_twelve():
    def collate(samples):
        ids = torch.full((len(samples), 12), 3)
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids}

    return torch.utils.data.DataLoader(texts(), 5, collate_fn=collate)
