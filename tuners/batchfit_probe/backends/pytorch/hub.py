"""Transformers models, by a hub's name or from a folder."""

from __future__ import annotations

import contextlib
import copy
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from batchfit_probe.backends.pytorch import hub_tasks
from batchfit_probe.backends.pytorch.hub_inputs import inputs_for
from batchfit_probe.data.base import Data
from batchfit_probe.project.models import ModelSource
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job, trains
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.registry import require

_REPOSITORY = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class HuggingFace(ModelSource):
    """The `hf:` source."""

    has_pretrained = True

    def __init__(self, job: Job, project: Project) -> None:
        super().__init__(job, project)
        # Otherwise a repository without safetensors is sent to a conversion service.
        os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
        transformers, hub = require("transformers", "hub"), require("huggingface_hub", "hub")
        self._where = self._locate()
        self._revision = self.args.pop("revision", None)
        self._checkpointing = self.args.pop("gradient_checkpointing", False)
        self._audio_seconds = self.args.pop("audio_seconds", None)
        attention = self.args.pop("attn_implementation", None)
        self._options = {"attn_implementation": attention} if attention else {}
        with downloading(self.name):
            if not Path(self._where).is_dir():
                # The cache keeps each file in a folder named after its commit.
                file = hub.hf_hub_download(self.name, "config.json", revision=self._revision)
                self._revision = self.revision = Path(file).parent.name
                self.repository = self.name
            self._config = transformers.AutoConfig.from_pretrained(
                self._where, revision=self._revision, trust_remote_code=False
            )
        self.image_size = self.args.pop("image_size", None)
        if self.image_size and self.weights == "random" and hasattr(self._config, "image_size"):
            self._config.image_size = self.image_size
        if hasattr(self._config, "image_size") or not hasattr(self._config, "vocab_size"):
            self.image_size = self.image_size or self._processor_size()
        self._override()
        self._refuse_random_quantized()
        self._class = hub_tasks.model_class(self._config, job["model"]["task"], job["mode"])

    def build(self, dtype: torch.dtype | None) -> Any:
        config = copy.deepcopy(self._config)
        if self.weights == "random":
            kind = dtype or config.dtype or torch.float32
            model = self._class.from_config(config, dtype=kind, **self._options)
        else:
            with downloading(self.name):
                model = self._class.from_pretrained(
                    self._where,
                    config=config,
                    revision=self._revision,
                    dtype=dtype or "auto",
                    use_safetensors=True,
                    trust_remote_code=False,
                    ignore_mismatched_sizes=bool(self.args),
                    **self._options,
                )
        if trains(self.job):
            model.config.use_cache = False
            if self._checkpointing:
                model.gradient_checkpointing_enable()
        return model

    def data(self, model: Any) -> Data | None:
        return inputs_for(model, self.job, self.image_size, self._audio_seconds)

    def tokenizer(self) -> Any:
        with downloading(self.name):
            return require("transformers", "hub").AutoTokenizer.from_pretrained(
                self._where, revision=self._revision, trust_remote_code=False
            )

    def read_generation_settings(self, model: Any) -> None:
        """Only `from_pretrained` does so itself. Older repositories keep them in config.json."""
        settings = require("transformers", "hub").GenerationConfig
        with contextlib.suppress(OSError):
            model.generation_config = settings.from_pretrained(self._where, revision=self._revision)
            return
        with downloading(self.name):
            found, _ = type(self._config).get_config_dict(self._where, revision=self._revision)
        known = found.keys() & vars(settings()).keys() - {"transformers_version"}
        for name in known - self.args.keys() if model.can_generate() else ():
            setattr(model.generation_config, name, found[name])

    def _locate(self) -> str:
        if (self.project.root / self.name).exists() or not _REPOSITORY.fullmatch(self.name):
            folder = self.project.path(self.name)
            if not (folder / "config.json").is_file():
                message = f"{self.name} is neither a hub name nor a folder with a config.json"
                raise refusal("unknown_model", message)
            wanted = ("*.json", "*.safetensors") if self.weights == "pretrained" else ("*.json",)
            for pattern in wanted:
                for file in folder.glob(pattern):
                    self.project.loaded(f"{self.name}/{file.name}")
            return str(folder)
        return self.name

    def _override(self) -> None:
        for name, value in self.args.items():
            if name.startswith("_") or name == "auto_map" or not hasattr(self._config, name):
                kind = type(self._config).__name__
                raise refusal(
                    "bad_model", f"`model.args.{name}` is no setting of {kind}; remove it"
                )
            setattr(self._config, name, value)
        if "num_labels" not in self.args and (classes := self.job["dataset"]["classes"]):
            self._config.num_labels = self.args["num_labels"] = classes
        # Classifiers built on a language model refuse a batch without it.
        if getattr(self._config, "pad_token_id", 0) is None:
            ends = getattr(self._config, "eos_token_id", None)
            self._config.pad_token_id = ends[0] if isinstance(ends, list) else ends
        if "num_hidden_layers" in self.args and getattr(self._config, "layer_types", None):
            self._config.layer_types = self._config.layer_types[: self._config.num_hidden_layers]
        if getattr(self._config, "use_pretrained_backbone", False):
            self._config.use_pretrained_backbone = False

    def _refuse_random_quantized(self) -> None:
        """Only `from_pretrained` quantizes, so random weights would be several times larger."""
        configs = self._config, self._config.get_text_config(decoder=True)
        is_quantized = any(getattr(config, "quantization_config", None) for config in configs)
        if is_quantized and self.weights == "random":
            fix = "set `model.args.pretrained: true` and `dtypes: [as-is]`"
            raise refusal(
                "bad_model", f"{self.name} is quantized, which random weights are not; {fix}"
            )

    def _processor_size(self) -> int | None:
        """What images are really scaled to; a configuration may give only the most."""
        from transformers.utils import cached_file

        with contextlib.suppress(OSError, ValueError):
            file = cached_file(self._where, "preprocessor_config.json", revision=self._revision)
            settings = json.loads(Path(str(file)).read_text())
            is_cropped = settings.get("do_center_crop") and settings.get("crop_size")
            size = settings["crop_size"] if is_cropped else settings.get("size")
            if isinstance(size, dict):
                size = size.get("height") or size.get("shortest_edge")
            return size if isinstance(size, int) else None
        return None


@contextlib.contextmanager
def downloading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        if "trust_remote_code" in str(error):
            fix = "batchfit never runs a repository's code; load it in a python: factory"
            raise refusal("bad_model", f"{name} brings code of its own, and {fix}") from None
        fix = "check the name and the network, and set HF_TOKEN for a gated model"
        raise refusal("download_failed", f"{name} cannot be loaded ({cause}); {fix}") from None
