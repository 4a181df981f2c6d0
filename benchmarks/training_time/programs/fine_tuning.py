"""Fine-tunes MiniLM's first layer with a transformers Trainer, to tell a line's package."""

import torch
from data import PACKAGES, arguments, lines_by_package, show
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

DEFAULTS = {"batch_size": 8, "lr": 0.0003, "epochs": 1}
MODEL, HELD_OUT = "sentence-transformers/all-MiniLM-L6-v2", 1200


def examples():
    lines, labels = zip(*lines_by_package(4800), strict=True)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    codes = tokenizer(list(lines), max_length=12, truncation=True, padding="max_length")
    pairs = zip(codes["input_ids"], labels, strict=True)
    return [{"input_ids": torch.tensor(ids), "labels": label} for ids, label in pairs]


def dataset():
    return examples()[HELD_OUT:]


def build():
    model = AutoModelForSequenceClassification.from_pretrained(
        MODEL, num_labels=len(PACKAGES), num_hidden_layers=1
    )
    model.base_model.embeddings.requires_grad_(False)
    return model


def loss_of(model, batch):
    return model(**batch).loss


def optimizer_for(model, rate):
    return torch.optim.AdamW(model.parameters(), rate)


if __name__ == "__main__":
    args = arguments(**DEFAULTS)
    set_seed(args.seed)
    settings = TrainingArguments(
        "out",
        per_device_train_batch_size=args.batch_size,
        per_device_eval_batch_size=200,
        learning_rate=args.lr,
        num_train_epochs=args.epochs,
        seed=args.seed,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    rows = examples()
    trainer = Trainer(build(), settings, train_dataset=rows[HELD_OUT:])
    trainer.train()
    found = trainer.predict(rows[:HELD_OUT])
    show(accuracy=float((found.predictions.argmax(1) == found.label_ids).mean()))
