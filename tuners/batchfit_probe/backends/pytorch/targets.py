"""Chooses the shape of synthetic targets."""

from __future__ import annotations

from typing import Any

import torch

from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.protocol.job import Job


def candidates(job: Job, model: torch.nn.Module, takes_targets: bool) -> list[SyntheticData]:
    """Data for `dataset.inputs`, the likeliest first; none where one class a sample will do."""
    dataset = job["dataset"]
    inputs, classes = dataset["inputs"] or [], dataset["classes"]

    def data(count: int | None, shape: Any = ()) -> SyntheticData:
        return SyntheticData(inputs, count, job["seed"], shape)

    if inputs and (shape := dataset.get("target_shape")):
        return [data(classes, shape)]
    if not (takes_targets and inputs and "int" in inputs[0]["dtype"] and inputs[0]["shape"]):
        return []
    if classes:
        return [data(classes), data(classes, inputs[0]["shape"])]
    # A class that the model lacks would end the process on a GPU.
    words = inputs[0].get("high") or 2
    widths = (getattr(module, "out_features", 0) for module in model.modules())
    return [data(words if words in widths else 2, inputs[0]["shape"]), data(None)]
