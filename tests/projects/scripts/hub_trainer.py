"""A transformers `Trainer`, with its own parser."""

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    HfArgumentParser,
    Trainer,
    TrainingArguments,
)

(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
model = BertForSequenceClassification(BertConfig(vocab_size=500, num_hidden_layers=2, **sizes))
rows = [{"input_ids": row, "labels": 0} for row in torch.randint(500, (20_000, 32))]
trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:64])
trainer.train()
trainer.save_model()
