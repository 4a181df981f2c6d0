"""Tunes catalogue and hub models by name alone, across both frameworks and both modes."""

from __future__ import annotations

import batchfit
from harness import verdict

# Few sizes and short texts, so that a small CPU gets through them all.
LIMITS = {"max_batch_size": 4, "time": "4m"}
JOBS = [
    ("timm:resnet50", "train", None),
    ("timm:mobilenetv3_small_100", "infer", None),
    ("torchvision:vit_b_16", "infer", None),
    ("torchvision:ssdlite320_mobilenet_v3_large", "train", None),
    ("torchvision:lraspp_mobilenet_v3_large", "infer", None),
    ("hf:google-bert/bert-base-uncased", "train", 32),
    ("hf:sentence-transformers/all-MiniLM-L6-v2", "infer", 128),
    ("hf:distilbert/distilgpt2", "infer", 32),
    ("hf:google-t5/t5-small", "train", 32),
    ("hf:facebook/dinov2-small", "infer", None),
    ("hf:openai/whisper-tiny", "infer", None),
    ("keras:MobileNet", "train", None),
    ("keras:ResNet50", "infer", None),
    ("keras:EfficientNetB0", "infer", None),
]


def main() -> None:
    confirmed = 0
    for model, mode, length in JOBS:
        report = batchfit.tune(model, mode=mode, dataset={"sequence_length": length}, limits=LIMITS)
        best = report.recommendation
        confirmed += bool(best and best.confirmed)
        failed = [f"{t.dtype} {t.status}" for t in report.trials if t.message]
        found = best.reason if best else report.error
        print(f"{model} {mode}, {report.elapsed_seconds:.0f} s: {found}", *failed, flush=True)
    verdict({f"{confirmed} of {len(JOBS)} have a confirmed answer": confirmed == len(JOBS)})


if __name__ == "__main__":
    main()
