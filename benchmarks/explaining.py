"""Whether the advised loader delivers in a plain loop, and what the explanations cost."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy
import torch
from PIL import Image
from torchvision import datasets, transforms

import batchfit
from harness import HERE, verdict

ROUNDS, PICTURES, SIDE, LOOP_SECONDS = 5, 2048, 64, 5


def build() -> torch.nn.Module:
    nn = torch.nn
    layers = [nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 4))


def write_pictures(folder: Path) -> None:
    """JPEG files of ImageNet's usual size, with made-up content."""
    random = numpy.random.default_rng(0)
    for index in range(PICTURES):
        (folder / str(index % 4)).mkdir(exist_ok=True)
        coarse = Image.fromarray(random.integers(256, size=(94, 125, 3), dtype="uint8"))
        coarse.resize((500, 375)).save(folder / f"{index % 4}/{index}.jpg", quality=90)


def plain_rate(folder: Path, best: Any) -> float:
    steps = [transforms.Resize(SIDE), transforms.CenterCrop(SIDE), transforms.ToTensor()]
    workers = {"num_workers": best.loader.workers, "prefetch_factor": best.loader.prefetch}
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, transforms.Compose(steps)),
        best.batch_size,
        shuffle=True,
        drop_last=True,
        persistent_workers=best.loader.workers > 0,
        **workers,
    )
    model, samples = build(), 0
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6)
    start = time.perf_counter()
    while time.perf_counter() - start < LOOP_SECONDS:
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            samples += len(images)
    return samples / (time.perf_counter() - start)


def delivered_share(folder: Path) -> float:
    dataset = {"source": f"imagefolder:{folder}", "args": {"image_size": SIDE}}
    keys = {"root": HERE, "device": "cpu", "dtypes": "fp32", "limits": {"max_batch_size": 64}}
    best = batchfit.tune(
        model="python:explaining.py:build", dataset=dataset, objective="throughput", **keys
    ).recommendation
    predicted, plain = best.loader.samples_per_second, plain_rate(folder, best)
    given = best.step.end_to_end_samples_per_second
    print(f"{best.bottleneck}: {given:.0f}/s as given; {best.loader}; plain loop {plain:.0f}/s")
    return plain / predicted


def added_share(name: str) -> float:
    """The time after the last trial, over the time until then. No peak is cached yet."""
    ended, start = [], time.perf_counter()
    report = batchfit.tune(
        model={"source": "python:workloads.py:make_model", "args": {"name": name}},
        dataset={"batch": "python:workloads.py:make_batch", "args": {"name": name}},
        root=HERE,
        on_trial=lambda _: ended.append(time.perf_counter() - start),
    )
    if not report.recommendation.flops.share:
        raise RuntimeError("the explanations were not measured")
    return (time.perf_counter() - start) / ended[-1] - 1


def main() -> None:
    results = {}
    for name in ("mlp", "cnn", "transformer"):
        with tempfile.TemporaryDirectory() as home:
            os.environ["BATCHFIT_HOME"] = home
            added = added_share(name)
        results[f"explaining adds {added:.1%} to a default job of the {name}"] = added <= 0.15
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder))
        share = statistics.median(delivered_share(Path(folder)) for _ in range(ROUNDS))
    results[f"a plain loop gets {share:.2f}x the predicted rate"] = abs(share - 1) <= 0.15
    verdict(results)


if __name__ == "__main__":
    main()
