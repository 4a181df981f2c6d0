"""Turns the descriptor's `dataset` into batches."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, StackDataset

from batchfit_probe.backends.pytorch import batches
from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.backends.pytorch.hub_inputs import inputs_for
from batchfit_probe.backends.pytorch.loaders import batch_size_of, open_source
from batchfit_probe.backends.pytorch.vision import timm_data
from batchfit_probe.data import npz
from batchfit_probe.data.base import Data, FunctionData
from batchfit_probe.data.scan import scan_seconds
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import DataInfo, refusal
from batchfit_probe.registry import missing_extra


def open_data(
    job: Job, project: Project, model: ModelSource, known: DataInfo | None
) -> Data | None:
    """None for synthetic data, which waits for the model."""
    dataset = job["dataset"]
    if dataset["batch"]:
        make_batch = project.function(dataset["batch"])
        return FunctionData(make_batch, dataset["args"], batches.shapes, batches.count_samples)
    if not dataset["source"]:
        return None
    scheme, _, target = dataset["source"].partition(":")
    if scheme in ("python", "live"):
        source = project.function(dataset["source"])(**dataset["args"])
        data = open_source(source, job["seed"], scan_seconds(job["limits"]["time"]), known)
        data.info = known or replace(data.info, batch_size=batch_size_of(source))
        return data
    if scheme == "npz":
        source = _arrays(project.loaded(target), dataset["args"])
    else:
        source = _images(project.loaded(target), dataset["args"], model.image_size)
    # These give samples of one shape, so there is nothing to scan for.
    loader = DataLoader(source, num_workers=dataset["args"].get("workers", 0))
    data = open_source(loader, job["seed"], 0, known)
    data.info = replace(data.info, scanned=None)
    return data


def synthetic_data(job: Job, source: ModelSource, model: Any) -> Data:
    dataset = job["dataset"]
    if found := source.data(model):
        return found  # type: ignore[no-any-return]
    if dataset["inputs"]:
        return SyntheticData(dataset["inputs"], dataset["classes"], job["seed"])
    # A factory's model may come from a library whose models describe themselves.
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    if hasattr(inner, "main_input_name") and (found := inputs_for(inner, job)):
        return found
    if shape := getattr(inner, "pretrained_cfg", {}).get("input_size"):
        return timm_data(inner, job, list(shape))
    raise unknown_input()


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
