"""Turns the descriptor's `dataset` into batches."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, StackDataset

from batchfit_probe import npz
from batchfit_probe.interfaces import Job, missing_extra
from batchfit_probe.messages import DataInfo, refusal
from batchfit_probe.project import Project
from batchfit_probe.pytorch.data import Data, FunctionData, SyntheticData
from batchfit_probe.pytorch.loaders import open_source
from batchfit_probe.pytorch.models import ModelSource
from batchfit_probe.scan import scan_seconds


def open_data(job: Job, project: Project, model: ModelSource, known: DataInfo | None) -> Data:
    dataset = job["dataset"]
    if dataset["batch"]:
        return FunctionData(project.function(dataset["batch"]), dataset["args"])
    if not dataset["source"]:
        return model.data(dataset) or _synthetic(dataset, job["seed"])
    scheme, _, target = dataset["source"].partition(":")
    if scheme == "python":
        source = project.function(dataset["source"])(**dataset["args"])
        return open_source(source, job["seed"], scan_seconds(job["limits"]["time"]), known)
    if scheme == "npz":
        source = _arrays(project.path(target), dataset["args"])
    else:
        source = _images(project.path(target), dataset["args"], model.image_size)
    # These give samples of one shape, so there is nothing to scan for.
    loader = DataLoader(source, num_workers=dataset["args"].get("workers", 0))
    data = open_source(loader, job["seed"], 0, known)
    data.info = replace(data.info, scanned=None)
    return data


def _synthetic(dataset: dict[str, Any], seed: int) -> Data:
    if not dataset["inputs"]:
        raise refusal(
            "input_unknown",
            "this model's input cannot be known; add dataset.inputs, dataset.batch or "
            "dataset.source, such as `inputs: [{shape: [3, 64, 64]}]`",
        )
    return SyntheticData(dataset["inputs"], dataset["classes"], seed)


def _arrays(path: Path, args: dict[str, Any]) -> Any:
    arrays, targets = npz.read(path, args)
    tensors: list[Any] = [torch.from_numpy(array) for array in arrays]
    inputs = tensors[0] if len(tensors) == 1 else StackDataset(*tensors)
    parts: list[Any] = [inputs] if targets is None else [inputs, torch.from_numpy(targets)]
    return StackDataset(*parts)


def _images(folder: Path, args: dict[str, Any], model_size: int | None) -> Any:
    try:
        from torchvision import datasets, transforms
    except ModuleNotFoundError as error:
        raise missing_extra(error, "torch") from None
    size = args.get("image_size", model_size or 224)
    steps = [transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()]
    try:
        return datasets.ImageFolder(folder, transforms.Compose(steps))
    except OSError as error:
        message = f"{error} An image folder holds one sub-folder of images per class."
        raise refusal("bad_dataset", message) from None
