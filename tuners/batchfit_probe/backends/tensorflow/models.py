"""Keras applications and `.keras` files."""

from __future__ import annotations

import inspect
from typing import Any

import tensorflow as tf

from batchfit_probe.project.models import ModelSource, unknown_model
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import refusal

_IMAGE_SIZE = 224


class Keras(ModelSource):
    """The `keras:` source."""

    has_pretrained = True

    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        self._file = project.loaded(self.name) if self.name.endswith(".keras") else None
        if self._file:
            if job["model"]["args"]:
                raise refusal("bad_model", "a .keras file takes no `model.args`; remove them")
            self.weights = "own"
            return
        functions = inspect.getmembers(tf.keras.applications, inspect.isfunction)
        known = {name.lower(): function for name, function in functions}
        if (key := self.name.lower().replace("_", "").replace("-", "")) not in known:
            raise unknown_model("keras", self.name, (name for name, _ in functions))
        self._application = known[key]
        self.args.setdefault("weights", "imagenet" if self.weights == "pretrained" else None)
        self.weights = "pretrained" if self.args["weights"] else "random"
        self.image_size = self.args.pop("image_size", None)
        dataset = job["dataset"]
        if str(dataset["source"]).startswith("imagefolder:"):
            self.image_size = self.image_size or dataset["args"].get("image_size")
        shape = dataset["inputs"][0]["shape"] if dataset["inputs"] else None
        if self.image_size:
            shape = [self.image_size, self.image_size, 3]
        if shape and len(shape) == 3 and shape[0] in (1, 3) and shape[2] > 4:
            turned = "x".join(map(str, [*shape[1:], shape[0]]))
            raise refusal("bad_dataset", f"Keras takes images with channels last; write {turned}")
        if shape:
            self.args.setdefault("input_shape", tuple(shape))
        if dataset["classes"] and self.weights == "random":
            self.args.setdefault("classes", dataset["classes"])

    def build(self, dtype: Any) -> Any:
        if self._file:
            return self._load()
        model = self._application(**self.args)
        # Some leave the image's size open.
        self.image_size = model.inputs[0].shape[1] or _IMAGE_SIZE
        return model

    def _load(self) -> Any:
        try:
            return tf.keras.models.load_model(str(self._file), safe_mode=True)
        except (OSError, TypeError, ValueError) as error:
            cause = " ".join(str(error).split())[:300]
            fix = "if it has custom or Lambda layers, load it in a python: factory"
            raise refusal("bad_model", f"{self.name} cannot be loaded ({cause}); {fix}") from None
