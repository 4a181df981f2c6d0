"""Turns the descriptor's `dataset` into batches."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, StackDataset

from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.backends.pytorch.hub_inputs import inputs_for
from batchfit_probe.backends.pytorch.loaders import open_source
from batchfit_probe.backends.pytorch.samplers import count_replicas
from batchfit_probe.backends.pytorch.vision import timm_data
from batchfit_probe.data import npz, pictures
from batchfit_probe.data.base import Data
from batchfit_probe.data.scan import scan_seconds
from batchfit_probe.project.models import ModelSource, unknown_input
from batchfit_probe.protocol.messages import DataInfo
from batchfit_probe.registry import require


def read_source(name: str, model: ModelSource, known: DataInfo | None) -> Data:
    job, project, args = model.job, model.project, model.job["dataset"]["args"]
    scheme, _, target = name.partition(":")
    if scheme in ("python", "live"):
        given = project._data_factory(name, args)()
        data = open_source(given, job["seed"], scan_seconds(job), known)
        if known is None and job["world_size"] > 1 and data.info.size:
            # The tuner divides an epoch among the devices, which the sampler may have done already.
            data.info = replace(data.info, size=data.info.size * count_replicas(given))
        return data
    path = project.loaded(target)
    source, notes = (
        _arrays(path, args) if scheme == "npz" else _images(path, args, model.image_size)
    )
    # These give samples of one shape, so there is nothing to scan for.
    loader = DataLoader(source, shuffle=len(source) > 0, num_workers=args.get("workers", 0))
    data = open_source(loader, job["seed"], 0, known)
    data.info = replace(data.info, scanned=None, batch_size=None, form="dataset", notes=notes)
    return data


def synthetic_data(source: ModelSource, model: Any) -> Data:
    job, dataset = source.job, source.job["dataset"]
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
    arrays, targets, notes = npz.read(path, args)
    tensors: list[Any] = [torch.from_numpy(array) for array in arrays]
    inputs = tensors[0] if len(tensors) == 1 else StackDataset(*tensors)
    parts: list[Any] = [inputs] if targets is None else [inputs, torch.from_numpy(targets)]
    return StackDataset(*parts), notes


def _images(folder: Path, args: dict[str, Any], model_size: int | None) -> Any:
    vision = require("torchvision", "torch")
    transforms = vision.transforms
    size = args.get("image_size", model_size or 224)
    steps = [transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()]
    listing = pictures.listing(folder)
    return pictures.Pictures(listing, transforms.Compose(steps)), listing.notes
