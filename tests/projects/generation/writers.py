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


def counting_down():
    """Its answer counts down from the prompt's last token to the end token, 1."""
    from transformers import GPT2Config, GPT2LMHeadModel

    def count(_model, _args, keywords, output):
        last = keywords["input_ids"][:, -1]
        output.logits[torch.arange(len(last)), -1, (last - 1).clamp(min=1)] += 20

    sizes = {"vocab_size": 64, "n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 64}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=1, pad_token_id=0))
    model.register_forward_hook(count, with_kwargs=True)
    return model


def starts(form="list"):
    """Prompt `n` gets an answer of `2 + 7n` tokens, up to the limit."""
    prompts = [[9] * (1 + n % 2) + [3 + 7 * n] for n in range(7)]

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(prompts)

    shuffled = torch.utils.data.DataLoader(prompts, 2, shuffle=True)
    return {"list": prompts, "stream": Stream(), "shuffled": shuffled}[form]
