"""Where models come from."""

from __future__ import annotations

import difflib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch

from batchfit_probe.interfaces import Job, missing_extra
from batchfit_probe.messages import refusal
from batchfit_probe.project import Project
from batchfit_probe.pytorch.data import Data, SyntheticData


class ModelSource(ABC):
    image_size: int | None = None

    def __init__(self, job: Job, project: Project) -> None:
        self.job = job
        self.name: str = job["model"]["source"].partition(":")[2]
        self.args: dict[str, Any] = dict(job["model"]["args"])

    @abstractmethod
    def build(self, dtype: torch.dtype | None) -> torch.nn.Module:
        """A new model, in `dtype` if that can be had without casting afterwards."""

    def data(self, dataset: dict[str, Any]) -> Data | None:
        """Synthetic data that suits the model, where its input is known."""
        return None


class Factory(ModelSource):
    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        self._factory = project.function(job["model"]["source"])

    def build(self, dtype: torch.dtype | None) -> torch.nn.Module:
        model = self._factory(**self.args)
        if not isinstance(model, torch.nn.Module):
            kind = type(model).__name__
            raise refusal("bad_model", f"{self.name} returned {kind}; return a torch.nn.Module")
        return model


class Torchvision(ModelSource):
    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        try:
            from torchvision import models
        except ModuleNotFoundError as error:
            raise missing_extra(error, "torch") from None
        self._models = models
        self.name = self.name.lower()
        if self.name not in models.list_models():
            raise unknown_model("torchvision", self.name, models.list_models())
        self._classifies = self.name in models.list_models(models)
        if self._classifies:
            weights = next(iter(models.get_model_weights(self.name)))
            self.image_size = self.args.get("image_size", weights.transforms().crop_size[0])

    def build(self, dtype: torch.dtype | None) -> torch.nn.Module:
        args = dict(self.args)
        if self.name in ("googlenet", "inception_v3"):
            args.setdefault("init_weights", False)
        if self.name.startswith("regnet"):
            dtype = None  # it computes its widths in the default dtype, and would come out smaller
        builder = self._models.get_model_builder(self.name)
        if "weights_backbone" in inspect.signature(builder).parameters:
            args.setdefault("weights_backbone", None)
        return build_in(dtype, lambda: builder(**args))

    def data(self, dataset: dict[str, Any]) -> Data | None:
        if not self._classifies:
            return None
        inputs = dataset["inputs"] or [{"shape": [3, self.image_size, self.image_size]}]
        classes = dataset["classes"] or self.args.get("num_classes", 1000)
        return SyntheticData(inputs, classes, self.job["seed"])


SOURCES: dict[str, type[ModelSource]] = {"python": Factory, "torchvision": Torchvision}


def build_in(dtype: torch.dtype | None, make: Callable[[], Any]) -> torch.nn.Module:
    """Builds directly in `dtype`, so that a model too large for fp32 never exists in it."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype or default)
    try:
        model: torch.nn.Module = make()
    finally:
        torch.set_default_dtype(default)
    return model


def unknown_model(catalogue: str, name: str, known: list[str]) -> Exception:
    nearest = difflib.get_close_matches(name, known, n=3)
    hint = f"did you mean {' or '.join(nearest)}?" if nearest else f"{catalogue} lists the names"
    return refusal("unknown_model", f"{catalogue} has no model {name!r}; {hint}")
