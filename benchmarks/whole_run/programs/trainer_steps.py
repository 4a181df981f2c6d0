"""A transformers Trainer that runs for a number of updates, and evaluates now and then."""

from parts import Model, arguments, rows
from transformers import Trainer, TrainingArguments

args = arguments(max_steps=160, eval_steps=80, warmup_steps=40)


class Regressor(Model):
    def forward(self, inputs, labels):
        outputs = super().forward(inputs)
        return {"loss": (outputs - labels).square().mean(), "logits": outputs}


def examples(count):
    return [{"inputs": inputs, "labels": labels} for inputs, labels in rows(count)]


settings = TrainingArguments(
    "out",
    per_device_train_batch_size=args.batch_size,
    per_device_eval_batch_size=32,
    gradient_accumulation_steps=2,
    max_steps=args.max_steps,
    warmup_steps=args.warmup_steps,
    eval_strategy="steps",
    eval_steps=args.eval_steps,
    learning_rate=0.01,
    report_to=[],
    disable_tqdm=True,
)
Trainer(Regressor(), settings, train_dataset=examples(2000), eval_dataset=examples(640)).train()
