"""transformers' Trainer, which finds its ranks in the environment."""

import time

import torch
from transformers import HfArgumentParser, Trainer, TrainingArguments


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 2)

    def forward(self, x, labels):
        time.sleep(0.002)
        return {"loss": torch.nn.functional.cross_entropy(self.layer(x), labels)}


(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
torch.manual_seed(0)
rows = [{"x": row, "labels": int(row[0] > 0)} for row in torch.randn(4096, 16)]
Trainer(Net(), args, train_dataset=rows).train()
