"""The descriptor: one schema for REST, files and Python."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from batchfit import _names, _units
from batchfit._documents import check_size, read_document
from batchfit._errors import SpecError
from batchfit._names import Source
from batchfit_probe import registry, tasks

_MAX_SAMPLE_ELEMENTS = 2**32


def _typed(parse: Callable[[object], object], number: type = int) -> BeforeValidator:
    return BeforeValidator(parse, json_schema_input_type=number | str)


def _choice(literal: object) -> BeforeValidator:
    return BeforeValidator(partial(_names.parse_choice, known=get_args(literal)))


def _source(*schemes: str) -> AfterValidator:
    return AfterValidator(lambda text: str(Source.parse(text, schemes)))


def _builtin_or_python(*names: str) -> AfterValidator:
    def parse(text: str) -> str:
        if ":" in text:
            return str(Source.parse(text, ("python",)))
        return _names.parse_choice(text.replace("-", "_"), (*names, "python:FILE:NAME"))

    return AfterValidator(parse)


def _conflict(key: str, message: str) -> PydanticCustomError:
    """An error that a whole section finds in one of its keys."""
    return PydanticCustomError("conflict", "{message}", {"key": key, "message": message})


_Count = Annotated[int, Field(ge=1, le=2**31), _typed(_units.parse_int)]
_Share = Annotated[float, _typed(_units.parse_share, float)]
_Dtype = Annotated[str, BeforeValidator(_names.parse_dtype)]
_Path = Annotated[
    str,
    Field(pattern=r"^[^\x00]+$", max_length=4096),
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
]
_Mode = Literal["train", "infer"]
_Objective = Literal["throughput", "largest", "energy"]
_Sampler = Literal["guided", "tpe", "gp", "random", "grid"]


class _Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        for key in data:
            if key not in cls.model_fields:
                raise _conflict(str(key), f"unknown key; {_advise_on_key(str(key), cls)}")
        # An empty YAML value means "not set".
        return {key: value for key, value in data.items() if value is not None}


class Model(_Section):
    source: str
    args: dict[str, JsonValue] = {}
    task: str = "auto"

    @field_validator("task")
    @classmethod
    def _check_task(cls, text: str, info: ValidationInfo) -> str:
        word = text.strip().lower().replace("_", "-")
        if word != "auto" and not info.data.get("source", "hf:").startswith("hf:"):
            raise ValueError("chooses the head of an hf: model only; remove it")
        return _names.parse_choice(tasks.ALIASES.get(word, word), ("auto", *tasks.HEADS))

    @field_validator("source")
    @classmethod
    def _check_source(cls, text: str) -> str:
        return str(Source.parse(text, (*registry.catalogues(), "python")))

    @field_validator("args")
    @classmethod
    def _read_numbers(cls, args: dict[str, JsonValue], info: ValidationInfo) -> object:
        """A catalogue's `"10"` means 10. The user's own factory gets exactly what was written."""
        if info.data.get("source", "python:").startswith(("python:", "live:")):
            return args
        return {name: _units.number_if_any(value) for name, value in args.items()}


class Input(_Section):
    shape: Annotated[
        list[_Count],
        Field(max_length=8),
        BeforeValidator(_units.parse_shape, json_schema_input_type=list[int] | int | str),
    ]
    dtype: Annotated[str, BeforeValidator(_names.parse_tensor_dtype)] = "float32"
    name: str | None = None
    high: _Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (elements := math.prod(self.shape)) > _MAX_SAMPLE_ELEMENTS:
            raise _conflict(
                "shape",
                f"one sample would hold {elements:.3g} values; "
                "give the shape of a single sample, without the batch dimension",
            )
        if self.high is not None and "int" not in self.dtype:
            raise _conflict("high", "applies to integer inputs only; add dtype: int64")
        return self


class Dataset(_Section):
    inputs: Annotated[list[Input], Field(min_length=1, max_length=64)] | None = None
    classes: _Count | None = None
    batch: Annotated[str, _source("python")] | None = None
    source: Annotated[str, _source("python", "imagefolder", "npz")] | None = None
    args: dict[str, JsonValue] = {}
    size: Annotated[int, Field(ge=1, le=2**53), _typed(_units.parse_int)] | None = None
    sequence_length: _Count | None = None

    @field_validator("inputs", mode="before")
    @classmethod
    def _accept_short_inputs(cls, value: object) -> object:
        items = list(value) if isinstance(value, list | tuple) else [value]
        # A list of plain numbers is one shape, not several inputs.
        if items and all(isinstance(_units.number_if_any(item), int) for item in items):
            items = [items]
        return [item if isinstance(item, Mapping | Input) else {"shape": item} for item in items]

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [key for key in ("inputs", "batch", "source") if getattr(self, key)]
        if len(given) > 1:
            raise _conflict(given[1], f"cannot be combined with {given[0]}; keep one of them")
        if self.args and not (self.batch or self.source):
            raise _conflict("args", "are passed to dataset.source or dataset.batch; set one")
        if self.classes and (self.batch or self.source):
            raise _conflict("classes", f"is for synthetic targets; {given[0]} brings its own")
        return self


class Baseline(_Section):
    batch_size: _Count = 32
    dtype: _Dtype | None = None


class Limits(_Section):
    min_batch_size: _Count = 1
    max_batch_size: _Count = 65536
    multiple_of: _Count = 1
    effective_batch_size: _Count | None = None
    memory: Annotated[int, _typed(_units.parse_bytes)] | None = None
    headroom: _Share = 0.1
    latency_ms: Annotated[float, Field(gt=0), _typed(_units.parse_milliseconds, float)] | None = (
        None
    )
    time: Annotated[float, Field(gt=0, le=30 * 86400), _typed(_units.parse_seconds, float)] = 600.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.min_batch_size, self.max_batch_size
        if low > high:
            raise _conflict("min_batch_size", f"{low} is above max_batch_size ({high}); lower it")
        if high // self.multiple_of * self.multiple_of < low:
            raise _conflict(
                "multiple_of",
                f"no multiple of {self.multiple_of} lies from {low} to {high}; widen the bounds",
            )
        return self


def _expand_model(model: object) -> object:
    if callable(model):
        raise ValueError(
            "a live object goes to batchfit.tune(model=...) only; here, use python:FILE:NAME"
        )
    return {"source": model} if isinstance(model, str) else model


class Spec(_Section):
    """What to tune, on what, within which limits. docs/descriptor.md describes every key."""

    name: Annotated[str, Field(max_length=200)] | None = None
    model: Annotated[
        Model,
        BeforeValidator(_expand_model, json_schema_input_type=Model | str),
    ]
    dataset: Dataset = Dataset()
    framework: Annotated[str, AfterValidator(_names.parse_framework)] = "auto"
    runtime: Annotated[str, AfterValidator(_names.parse_runtime)] = "native"
    mode: Annotated[_Mode, _choice(_Mode)] = "train"
    loss: Annotated[str, _builtin_or_python("auto", "cross_entropy", "mse")] = "auto"
    optimizer: Annotated[str, _builtin_or_python("adamw", "adam", "sgd")] = "adamw"
    compile: bool = False
    device: str | Annotated[list[str], Field(max_length=16)] = "auto"
    dtypes: Literal["auto"] | list[str] = "auto"
    objective: Annotated[_Objective, _choice(_Objective)] = "throughput"
    tolerance: _Share = 0.02
    baseline: Baseline = Baseline()
    limits: Limits = Limits()
    world_size: _Count = 1
    sampler: Annotated[_Sampler, _choice(_Sampler)] = "guided"
    price_per_hour: float | dict[str, float] | None = None
    root: _Path = "."
    interpreter: _Path | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32), _typed(_units.parse_int)] = 0

    @classmethod
    def load(
        cls,
        source: Spec | Mapping[str, Any] | str | os.PathLike[str],
        overrides: Mapping[str, Any] | None = None,
    ) -> Spec:
        """Read a descriptor from a file, a mapping, or a model's name.

        Args:
            source: A file's `root` is resolved against the file's folder.
            overrides: Values by dotted key (`{"limits.memory": "8GiB"}`) that replace the source's.

        Raises:
            SpecError: With the file, key and cause of each problem.
        """
        file = None
        if isinstance(source, Spec):
            data = source.model_dump(exclude_unset=True)
        elif isinstance(source, Mapping):
            data = dict(source)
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
            raise SpecError(map(_describe, error.errors()), file) from None

    @field_validator("dtypes", mode="before")
    @classmethod
    def _parse_dtypes(cls, value: object) -> object:
        words = value.replace(",", " ").split() if isinstance(value, str) else value
        words = words if isinstance(words, list | tuple) else [words]
        if [str(word).lower() for word in words] == ["auto"]:
            return "auto"
        if not words:
            raise ValueError("is empty; name a dtype such as fp32, or use auto")
        return sorted({_names.parse_dtype(word) for word in words}, key=_names.DTYPES.index)

    @field_validator("device", mode="before")
    @classmethod
    def _parse_device(cls, value: object) -> object:
        given = value if isinstance(value, list | tuple) and value else [value]
        items = [part for x in given for part in (x.split(",") if isinstance(x, str) else [x])]
        devices = list(dict.fromkeys(map(_names.parse_device, items)))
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
            raise _conflict("framework", f"{source.scheme}: models run on {own}; remove this key")
        if own != self.runtime and own in backends and backends[own].compiles:
            raise _conflict("runtime", f"this needs runtime: {own}, with mode: infer")
        if self.runtime == "native":
            return self
        if own not in ("auto", self.runtime, *backends[self.runtime].compiles):
            raise _conflict(
                "runtime", f"{self.runtime} cannot compile {own} models; remove this key"
            )
        if self.mode != "infer":
            raise _conflict("mode", f"{self.runtime} runs inference only; set mode: infer")
        if self.compile:
            raise _conflict("compile", f"{self.runtime} always compiles; remove this key")
        return self

    @model_validator(mode="after")
    def _check(self) -> Self:
        effective = self.limits.effective_batch_size
        if self.mode == "infer":
            for key, is_set in (
                ("loss", self.loss != "auto"),
                ("optimizer", self.optimizer != "adamw"),
                ("limits.effective_batch_size", effective),
            ):
                if is_set:
                    raise _conflict(key, "has no effect on inference; remove it or use mode: train")
        if effective and effective % self.world_size:
            raise _conflict(
                "limits.effective_batch_size",
                f"{effective} cannot be split over world_size {self.world_size}; use a multiple",
            )
        return self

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


def _advise_on_key(key: str, section: type[_Section]) -> str:
    homes: dict[str, type[_Section]] = {
        "": Spec,
        "limits.": Limits,
        "dataset.": Dataset,
        "baseline.": Baseline,
    }
    nearest = _names.suggest(key, section.model_fields)
    for prefix, other in homes.items():
        if key in other.model_fields and section in homes.values() and key != "dtype":
            return f"did you mean {prefix + key!r}{'' if prefix else ' at the top level'}?"
    return nearest


def _without_replaced_data(
    dataset: Mapping[str, Any], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Overriding where the data comes from drops the keys that described the other kind."""
    kinds = ("inputs", "batch", "source")
    is_replaced = any(f"dataset.{kind}" in overrides and not dataset.get(kind) for kind in kinds)
    stale = {*kinds, "args"} | (set() if "dataset.inputs" in overrides else {"classes"})
    return {key: value for key, value in dataset.items() if not (is_replaced and key in stale)}


def _with_value(data: object, path: list[str], value: object) -> dict[str, Any]:
    section = dict(data) if isinstance(data, Mapping) else {}
    key, *rest = path
    if key == "model" and isinstance(section.get(key), str):
        section[key] = {"source": section[key]}
    section[key] = _with_value(section.get(key), rest, value) if rest else value
    return section


def _describe(error: Mapping[str, Any]) -> tuple[str, str]:
    path = [*error["loc"], *filter(None, [error.get("ctx", {}).get("key")])]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        message = "is required"
    elif error["type"] in ("model_type", "dict_type"):
        message = "expected keys with values here"
    return ".".join(map(str, path)), message.replace("Input should", "should")
