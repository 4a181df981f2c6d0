"""A small transformer over characters, from scratch, for a number of updates with a warm-up."""

import torch
from data import arguments, manual, show
from torch import nn
from torch.utils.data import TensorDataset

DEFAULTS = {"batch_size": 4, "lr": 0.002, "max_iters": 2560, "warmup_iters": 128}
CONTEXT, WIDTH = 24, 48
TEXT = torch.from_numpy(manual())
WINDOWS = TEXT[: len(TEXT) * 9 // 10].unfold(0, CONTEXT + 1, 1)


def dataset():
    return TensorDataset(WINDOWS[:: CONTEXT + 1])


class Predictor(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters, self.places = nn.Embedding(128, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 2 * WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, 128)
        self.mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)

    def forward(self, codes):
        return self.head(self.layer(self.letters(codes) + self.places.weight, self.mask))


build = Predictor


def loss_of(model, batch):
    logits = model(batch[0][:, :-1])
    return nn.functional.cross_entropy(logits.flatten(0, 1), batch[0][:, 1:].flatten())


def optimizer_for(model, rate):
    return torch.optim.AdamW(model.parameters(), rate)


if __name__ == "__main__":
    args = arguments(**DEFAULTS)
    torch.manual_seed(args.seed)
    model = build()
    optimizer = optimizer_for(model, args.lr)
    for step in range(args.max_iters):
        share = min((step + 1) / args.warmup_iters, 1 - step / args.max_iters)
        optimizer.param_groups[0]["lr"] = share * args.lr
        optimizer.zero_grad()
        loss_of(model, [WINDOWS[torch.randint(len(WINDOWS), (args.batch_size,))]]).backward()
        optimizer.step()
    with torch.no_grad():
        held_out = TEXT[len(TEXT) * 9 // 10 :].unfold(0, CONTEXT + 1, CONTEXT)
        show(loss=loss_of(model, [held_out]).item())
