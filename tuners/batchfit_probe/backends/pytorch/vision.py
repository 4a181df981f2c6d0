"""The torchvision and timm catalogues."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import torch

from batchfit_probe.backends.pytorch.data import SyntheticData
from batchfit_probe.backends.pytorch.precision import building_in
from batchfit_probe.data.base import Data, GeneratedData
from batchfit_probe.project.models import ModelSource, unknown_model
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job, trains
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.registry import require

# A typical COCO picture. Detectors scale it themselves.
_DETECTION_SIZE = (480, 640)
_OBJECTS_PER_IMAGE, _KEYPOINTS, _VIDEO_FRAMES = 7, 17, 16


class Torchvision(ModelSource):
    """The `torchvision:` source."""

    has_pretrained = True

    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        models = require("torchvision.models", "torch")
        self.name = self.name.lower()
        if self.name not in models.list_models():
            raise unknown_model("torchvision", self.name, models.list_models())
        self._builder = models.get_model_builder(self.name)
        self._family = self._builder.__module__.split(".")[2]
        published = next(iter(models.get_model_weights(self.name)), None)
        preset = published.transforms() if published else None
        sides = getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None)
        self.image_size = self.args.get("image_size", sides[0] if sides else None)
        if "image_size" in self.args and not self.name.startswith("vit_"):
            del self.args["image_size"]
        known = len(published.meta.get("categories", ())) if published else 0
        self._classes = job["dataset"]["classes"] or self.args.get("num_classes", known or 1000)
        if self.weights == "pretrained":
            self.args.setdefault("weights", "DEFAULT")
        elif self.args.get("weights"):
            self.weights = "pretrained"
        elif self.name in ("googlenet", "inception_v3"):
            self.args.setdefault("init_weights", False)
        if "weights_backbone" in inspect.signature(self._builder).parameters:
            self.args.setdefault("weights_backbone", None)

    def build(self, dtype: torch.dtype | None) -> Any:
        # RegNet computes its widths in the default dtype, and would come out smaller.
        with building_in(None if self.name.startswith("regnet") else dtype):
            return self._builder(**self.args)

    def data(self, model: Any) -> Data | None:
        given, side = self.job["dataset"]["inputs"], self.image_size
        if self._family == "detection":
            shape = (
                given[0]["shape"] if given else [3, *((side, side) if side else _DETECTION_SIZE)]
            )
            return GeneratedData(lambda size: self._detection_batch(size, shape))
        if side is None:
            return None
        frames = [_VIDEO_FRAMES] if self._family == "video" else []
        inputs = given or [{"shape": [3, *frames, side, side]}]
        pixels = inputs[0]["shape"][1:] if self._family == "segmentation" else []
        return SyntheticData(inputs, self._classes, self.job["seed"], target_shape=pixels)

    def _detection_batch(self, size: int, shape: list[int]) -> Any:
        images = [torch.rand(shape) for _ in range(size)]
        if not trains(self.job):
            return images, None
        return images, [self._objects(*shape[1:]) for _ in range(size)]

    def _objects(self, height: int, width: int) -> dict[str, torch.Tensor]:
        count, half = _OBJECTS_PER_IMAGE, torch.tensor([width, height]) / 2
        corner, extent = torch.rand(count, 2) * half, (0.2 + 0.7 * torch.rand(count, 2)) * half
        objects = {
            "boxes": torch.cat([corner, corner + extent], 1),
            "labels": torch.randint(1, self._classes, (count,)),
        }
        if self.name.startswith("mask"):
            objects["masks"] = torch.randint(2, (count, height, width), dtype=torch.uint8)
        if self.name.startswith("keypoint"):
            points = self.args.get("num_keypoints", _KEYPOINTS)
            places = corner[:, None] + torch.rand(count, points, 2) * extent[:, None]
            objects["keypoints"] = torch.cat([places, torch.ones(count, points, 1)], 2)
        return objects


class Timm(ModelSource):
    """The `timm:` source."""

    has_pretrained = True

    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        self._timm = require("timm", "hub")
        self.name = self.name.lower().removeprefix("timm/")
        # Only registered names: timm's own prefixes would read paths.
        known = [*self._timm.list_models(), *self._timm.list_pretrained()]
        if self.name not in known:
            raise unknown_model("timm", self.name, known)
        self._config = self._timm.get_pretrained_cfg(self.name)
        channels, *sides = self._config.input_size if self._config else (3, 224, 224)
        side = self.args.get("img_size", sides)
        self._shape = [
            self.args.get("in_chans", channels),
            *([side] * 2 if isinstance(side, int) else side),
        ]
        self.image_size = self._shape[1]

    def build(self, dtype: torch.dtype | None) -> Any:
        options: dict[str, Any] = {}
        if self.weights == "pretrained":
            options = {"pretrained": True, "pretrained_cfg_overlay": {"file": self._download()}}
        with building_in(None if "regnet" in self.name else dtype):
            return self._timm.create_model(self.name, **options, **self.args)

    def data(self, model: Any) -> Data | None:
        return timm_data(model, self.job, self._shape)

    def _download(self) -> str:
        """timm would fall back to a pickle."""
        from huggingface_hub import hf_hub_download

        from batchfit_probe.backends.pytorch.hub import downloading

        if not (self._config and self._config.hf_hub_id):
            raise refusal("download_failed", f"timm:{self.name} has no weights on the hub")
        with downloading(self._config.hf_hub_id):
            file = Path(hf_hub_download(self._config.hf_hub_id, "model.safetensors"))
        self.repository, self.revision = self._config.hf_hub_id, file.parent.name
        return str(file)


def timm_data(model: Any, job: Job, shape: list[int]) -> Data:
    dataset = job["dataset"]
    classes = dataset["classes"] or getattr(model, "num_classes", 0) or None
    return SyntheticData(dataset["inputs"] or [{"shape": shape}], classes, job["seed"])
