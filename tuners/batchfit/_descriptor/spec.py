"""The descriptor: one schema for REST, files and Python."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from batchfit import _units
from batchfit._descriptor import names
from batchfit._descriptor.bounds import check_size, short
from batchfit._descriptor.documents import read_document
from batchfit._descriptor.fixed_size import has_fixed_size
from batchfit._descriptor.kinds import check_keys, mode_of
from batchfit._descriptor.kinds.base import Keys, Mode, ProgramKind
from batchfit._descriptor.kinds.programs import program_of
from batchfit._descriptor.names import Source
from batchfit._descriptor.sections import (
    Baseline,
    Count,
    Dataset,
    Limits,
    Model,
    PathText,
    Section,
    Share,
    builtin_or_python,
    choice,
    conflict,
    typed,
)
from batchfit._errors import SpecError
from batchfit._secrets.arguments import has_masks, mask_arguments, restore_arguments
from batchfit._secrets.finding import MASK
from batchfit_probe import registry
from batchfit_probe.options import OPTIONS

_MOST_PROBLEMS, _MOST_UNKNOWN_KEYS, _MESSAGE_END = 20, 3, 300
_SECTIONS = {"model", "dataset", "baseline", "limits"}
_TARGET_KEYS = {"classes", "target_shape"}
_Mode = Literal["train", "infer", "generate"]
_Objective = Literal["auto", "training_time", "throughput", "largest", "energy", "learning"]
_Sampler = Literal["guided", "tpe", "gp", "random", "grid"]


def _expand_model(model: object) -> object:
    if callable(model):
        raise ValueError(
            "a live object goes to batchfit.tune(model=...) only; here, use python:FILE:NAME"
        )
    return {"source": model} if isinstance(model, str) else model


def _parse_hosts(value: object) -> object:
    short(value)
    return value.lower().replace(",", " ").split() if isinstance(value, str) else value


class Spec(Section):
    """What to tune, on what, within which limits. docs/reference.md describes every key."""

    _prefix = ""
    name: Annotated[str, Field(max_length=200)] | None = None
    """A label for people."""
    model: Annotated[
        Model,
        BeforeValidator(_expand_model, json_schema_input_type=Model | str),
    ]
    """The model; a bare string is short for its `source`."""
    dataset: Dataset = Dataset()
    """What the model is fed."""
    framework: Annotated[str, AfterValidator(names.parse_framework)] = "auto"
    """`torch`, `tensorflow`, `mindspore` or a plugin's; `auto` goes by the model."""
    runtime: Annotated[str, AfterValidator(names.parse_runtime)] = "native"
    """`native`, or a compiler such as `tvm`, for inference."""
    mode: Annotated[_Mode, choice(_Mode)] = "train"
    """Whether a step trains the model, runs it once, or generates text with it."""
    loss: Annotated[str, builtin_or_python("auto", "cross_entropy", "mse")] = "auto"
    """`auto`, `cross_entropy`, `mse`, or `python:FILE:FN` with `FN(model, batch)`, or a
    criterion of `(output, targets)`."""
    optimizer: Annotated[str, builtin_or_python("adamw", "adam", "sgd")] = "adamw"
    """`adamw`, `adam`, `sgd`, or `python:FILE:FN` with `FN(model)`."""
    compile: bool = False
    """Whether to use `torch.compile`, XLA or MindSpore's graph mode."""
    options: Literal["auto"] | list[str] = []  # noqa: RUF012
    """Settings to try beside the batch size and dtype: `channels_last`, `fused_optimizer`,
    `threads`, `checkpointing` and `compile`. `auto` takes all that apply. A script's loader gets
    `workers`, `pin_memory` and `prefetch_factor` unasked."""
    device: str | Annotated[list[str], Field(max_length=16)] = "auto"
    """`auto`, an id such as `cuda:0`, or words of a GPU's name. A list or `all` compares them."""
    dtypes: Literal["auto"] | list[str] = "auto"
    """The precisions to try, such as `fp32` and `bf16`; `auto` takes those the device has."""
    objective: Annotated[_Objective, choice(_Objective)] = "auto"
    """The shortest run that learns as well as yours, the most samples a second, the largest batch
    that fits, the fewest joules a sample, or the least time to a loss. `auto` is the first where
    there is a training of yours to keep, and else the second."""
    tolerance: Share = 0.02
    """Among points this close to the best, the highest precision wins, then the smallest batch."""
    baseline: Baseline = Baseline()
    """What you run today."""
    limits: Limits = Limits()
    """Bounds on the batch size, memory, latency and time."""
    world_size: Count = 1
    """How many devices the training will use, where that is more than are run here. One is
    measured and the rest is arithmetic. With a launcher or FSDP, a rank's memory is estimated."""
    sampler: Annotated[_Sampler, choice(_Sampler)] = "guided"
    """What chooses the points: batchfit's own search, or one of Optuna's samplers."""
    price_per_hour: float | dict[str, float] | None = None
    """A number, or prices by a GPU's name or kind."""
    root: PathText = "."
    """The probe's working directory, against which paths resolve."""
    interpreter: PathText | None = None
    """The Python that runs the probe; by default batchfit's own."""
    seed: Annotated[int, Field(ge=0, lt=2**32), typed(_units.parse_int)] = 0
    """Of the weights, the synthetic data and the sampler."""
    allow_uploads: Annotated[
        list[Annotated[str, Field(pattern=r"^(all|[\w.:\[\]-]+)$", max_length=300)]],
        Field(max_length=64),
        BeforeValidator(_parse_hosts, json_schema_input_type=list[str] | str),
    ] = []  # noqa: RUF012
    """The hosts that a script or a trainer may send data to and delete data on, each as `HOST` or
    `HOST:PORT`; or `all`. Elsewhere such requests are not sent."""
    allow_unprotected_files: bool = False
    """Whether a script or a trainer may run on a system that cannot protect your files from it."""

    @classmethod
    def load(
        cls,
        source: Spec | Mapping[str, Any] | str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
    ) -> Spec:
        """Read a descriptor from a file, a mapping, a model's name, or a script's path.

        Args:
            source: A file's `root` is resolved against the file's folder.
            overrides: Values by dotted key (`{"limits.memory": "8GiB"}`) that replace the source's.

        Raises:
            SpecError: With the file, key and cause of each problem.
        """
        file = None
        if isinstance(source, Spec):
            data = source._with_secrets().model_dump(exclude_unset=True)
        elif isinstance(source, Mapping):
            data = dict(source)
        elif not isinstance(source, str | os.PathLike):
            fix = "pass a live object by name: batchfit.tune(model=...) or (trainer=...)"
            raise SpecError(
                [("", f"a {type(source).__name__} cannot be the first argument; {fix}")]
            )
        elif os.fspath(source).endswith((".py", ".ipynb")) and not re.match(
            r"\w+:", os.fspath(source)
        ):
            data = {"model": f"script:{os.fspath(source)}"}
        elif isinstance(source, str) and ":" in source and not os.path.isfile(source):  # noqa: PTH113
            data = {"model": source}
        else:
            file = os.fspath(source)
            data = read_document(Path(file))
            if isinstance(root := data.get("root") or ".", str):
                data["root"] = os.path.join(Path(file).absolute().parent, os.path.expanduser(root))  # noqa: PTH111, PTH118
        overrides = overrides or {}
        if isinstance(dataset := data.get("dataset"), Mapping):
            data["dataset"] = _without_replaced_data(dataset, overrides)
        for key, value in overrides.items():
            data = _with_value(data, key.split("."), value)
        check_size(data, file)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise SpecError(map(_describe, _all_errors(data, error)), file) from None

    @field_validator("dtypes", mode="before")
    @classmethod
    def _parse_dtypes(cls, value: object) -> object:
        short(value)
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        words = words if isinstance(words, list | tuple) else [words]
        if [str(word).lower() for word in words] == ["auto"]:
            return "auto"
        if not words:
            raise ValueError("is empty; name a dtype such as fp32, or use auto")
        return sorted({names.parse_dtype(word) for word in words}, key=names.DTYPES.index)

    @field_validator("options", mode="before")
    @classmethod
    def _parse_options(cls, value: object) -> object:
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(words, list | tuple):
            raise ValueError("expected auto, or a list such as [channels_last, compile]")
        words = [str(word).strip().lower().replace("-", "_") for word in words]
        if "auto" in words:
            return "auto"
        chosen = {names.parse_choice(word, OPTIONS) for word in words}
        return [name for name in OPTIONS if name in chosen]

    @field_validator("device", mode="before")
    @classmethod
    def _parse_device(cls, value: object) -> object:
        short(value)
        given = value if isinstance(value, list | tuple) and value else [value]
        items = [part for x in given for part in (x.split(",") if isinstance(x, str) else [x])]
        devices = list(dict.fromkeys(map(names.parse_device, items)))
        if len(devices) > 1 and {"all", "auto"} & set(devices):
            raise ValueError("all and auto cannot be part of a list; name each device")
        return devices if len(devices) > 1 else devices[0]

    @field_validator("price_per_hour", mode="before")
    @classmethod
    def _parse_prices(cls, value: object) -> object:
        if isinstance(value, Mapping):
            return {str(name): _units.parse_price(price) for name, price in value.items()}
        return _units.parse_price(value)

    @model_validator(mode="after")
    def _check_backend(self) -> Self:
        source, backends = self._model(), registry.backends()
        own = source.catalogue.framework if source.catalogue else self.framework
        if self.framework not in ("auto", own):
            raise conflict("framework", f"{source.scheme}: models run on {own}; remove this key")
        if own != self.runtime and own in backends and backends[own].compiles:
            raise conflict("runtime", f"this needs `runtime: {own}`, with `mode: infer`")
        if self.runtime == "native":
            return self
        if own not in ("auto", self.runtime, *backends[self.runtime].compiles):
            raise conflict(
                "runtime", f"{self.runtime} cannot compile {own} models; remove this key"
            )
        if self.mode != "infer":
            raise conflict("mode", f"{self.runtime} runs inference only; set `mode: infer`")
        if self.compile:
            raise conflict("compile", f"{self.runtime} always compiles; remove this key")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_keys(self._keys())
        return self

    def _keys(self) -> Keys:
        """Its values by dotted key, without those that are at their defaults."""
        keys = self.model_dump(exclude_defaults=True)
        for section in keys.keys() & _SECTIONS:
            values = keys.pop(section)
            keys |= {f"{section}.{name}": value for name, value in values.items()}
        return keys

    def _mode(self) -> Mode:
        return mode_of({"mode": self.mode})

    def _program(self) -> ProgramKind:
        return program_of({"model.source": self.model.source})

    def _model(self) -> Source:
        return Source.parse(self.model.source)

    def _with_folder_marked(self, root: Path | None = None) -> Spec:
        """`hf:models/bert` could be on the hub. If it is a folder here, it becomes `hf:./...`."""
        source = self._model()
        takes_folders = source.catalogue and source.catalogue.takes_folders
        if not takes_folders or source.is_local or not source.find(root or Path(self.root)):
            return self
        model = self.model.model_copy(update={"source": f"{source.scheme}:./{source.target}"})
        return self.model_copy(update={"model": model})

    def _masked(self, given: Sequence[str] = ()) -> Spec:
        """As it is shown and stored. The copy remembers its secrets, or else those in `given`, but
        never in a dump."""
        argv = mask_arguments(self.model.argv)
        given = restore_arguments(self.model.argv, given or self.model._given_argv)
        if argv == given:
            return self
        model = self.model.model_copy(update={"argv": argv})
        model._given_argv = given
        return self.model_copy(update={"model": model})

    def _with_secrets(self, given: Sequence[str] = ()) -> Spec:
        """With each mask filled in that it remembers, or that `given` has the value for."""
        if not has_masks(argv := self.model.argv):
            return self
        argv = restore_arguments(restore_arguments(argv, self.model._given_argv), given)
        return self.model_copy(update={"model": self.model.model_copy(update={"argv": argv})})

    def _require_secrets(self, fix: str) -> None:
        """A script must never be given a mask in place of its token."""
        if has_masks(self.model.argv):
            cause = f"{MASK} stands for a token or password whose value is not known here"
            raise SpecError([("model.argv", f"{cause}; {fix}")])

    def _objective(self, has_own_size: bool = False) -> str:
        """What `auto` stands for. `has_own_size` says whether the data brings a batch size, which
        only a probe can tell."""
        if self.objective != "auto":
            return self.objective
        has_size = has_own_size or bool(self.baseline.batch_size)
        trains = self.mode == "train" and not self._has_fixed_size()
        is_users = trains and self._program().has_recipe(self._keys(), has_size)
        return "training_time" if is_users else "throughput"

    def _with_objective(self, objective: str) -> Spec:
        return self.model_copy(update={"objective": objective})

    def _has_fixed_size(self) -> bool:
        return has_fixed_size(self.model_dump(include={"limits", "baseline"}))

    def _follows_program(self) -> bool:
        """Whether the job moves to the device that its script turns out to use."""
        return self.device == "auto" and self._program().starts_itself

    def _names_files(self) -> bool:
        return bool(self.interpreter) or any(s.is_local for s in self._sources().values())

    def _sources(self) -> dict[str, Source]:
        """Every source that the descriptor names, by its key."""
        texts = {
            "model.source": self.model.source,
            "dataset.batch": self.dataset.batch,
            "dataset.source": self.dataset.source,
            "loss": self.loss,
            "optimizer": self.optimizer,
        }
        return {key: Source.parse(text) for key, text in texts.items() if text and ":" in text}


def _without_replaced_data(
    dataset: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Overriding where the data comes from drops the keys that described the other kind."""
    kinds = ("inputs", "batch", "source")
    is_replaced = any(f"dataset.{kind}" in overrides and not dataset.get(kind) for kind in kinds)
    stale = {*kinds, "args"} | (set() if "dataset.inputs" in overrides else _TARGET_KEYS)
    return {key: value for key, value in dataset.items() if not (is_replaced and key in stale)}


def _with_value(data: object, path: list[str], value: object) -> dict[str, Any]:
    section = dict(data) if isinstance(data, Mapping) else {}
    key, *rest = path
    if key == "model" and isinstance(section.get(key), str):
        section[key] = {"source": section[key]}
    section[key] = _with_value(section.get(key), rest, value) if rest else value
    return section


def _all_errors(data: dict[str, Any], error: ValidationError) -> Sequence[Mapping[str, Any]]:
    """An unknown key ends its section's check, so the rest is checked again without it."""
    found: list[Mapping[str, Any]] = []
    errors = error.errors()[:_MOST_PROBLEMS]
    for _ in range(_MOST_UNKNOWN_KEYS if error.error_count() < _MOST_PROBLEMS else 0):
        unknown = next((e for e in errors if e["msg"].startswith("unknown key")), None)
        if unknown is None or not all(isinstance(part, str) for part in unknown["loc"]):
            break
        rest = _without(data, [*unknown["loc"], unknown["ctx"]["key"]])
        try:
            Spec.model_validate(data := rest)
            return [*found, unknown]
        except ValidationError as again:
            found.append(unknown)
            errors = again.errors()[:_MOST_PROBLEMS]
    # A key that was only misspelled is not also missing.
    meant = " ".join(error["msg"] for error in found)
    return found + [e for e in errors if e["type"] != "missing" or repr(e["loc"][-1]) not in meant]


def _without(data: Any, path: Sequence[object]) -> dict[str, Any]:
    key, *rest = path
    if rest:
        return {**data, key: _without(data[key], rest)}
    return {name: value for name, value in data.items() if str(name) != key}


def _describe(error: Mapping[str, Any]) -> tuple[str, str]:
    path = [*error["loc"], *filter(None, [error.get("ctx", {}).get("key")])]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = "is required"
    elif error["type"] in ("model_type", "dict_type"):
        message = "expected keys with values here"
    if len(message) > 2 * _MESSAGE_END:  # it quotes the value, and ends with the fix
        message = f"{message[:_MESSAGE_END]} ... {message[-_MESSAGE_END:]}"
    return ".".join(map(str, path))[:_MESSAGE_END], message.replace("Input should", "should")
