"""A LoRA fine-tune: frozen half-precision weights, with gradient checkpointing."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification


def build():
    model = AutoModelForSequenceClassification.from_pretrained(
        "sentence-transformers/all-MiniLM-L6-v2", dtype=torch.bfloat16
    )
    model.gradient_checkpointing_enable()
    adapters = LoraConfig(task_type="SEQ_CLS", r=8, target_modules=["query", "value"])
    return get_peft_model(model, adapters)
