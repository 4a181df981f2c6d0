"""The descriptor's sections, and the kinds of value that they hold."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from batchfit import _names, _units
from batchfit._names import Source
from batchfit_probe import registry, tasks

_MAX_SAMPLE_ELEMENTS = 2**32


def typed(parse: Callable[[object], object], number: type = int) -> BeforeValidator:
    return BeforeValidator(parse, json_schema_input_type=number | str)


def choice(literal: object) -> BeforeValidator:
    return BeforeValidator(partial(_names.parse_choice, known=get_args(literal)))


def _source(*schemes: str) -> AfterValidator:
    return AfterValidator(lambda text: str(Source.parse(text, schemes)))


def builtin_or_python(*names: str) -> AfterValidator:
    def parse(text: str) -> str:
        if ":" in text:
            return str(Source.parse(text, ("python",)))
        return _names.parse_choice(text.replace("-", "_"), (*names, "python:FILE:NAME"))

    return AfterValidator(parse)


def conflict(key: str, message: str) -> PydanticCustomError:
    """An error that a whole section finds in one of its keys."""
    return PydanticCustomError("conflict", "{message}", {"key": key, "message": message})


Count = Annotated[int, Field(ge=1, le=2**31), typed(_units.parse_int)]
Share = Annotated[float, typed(_units.parse_share, float)]
_Dtype = Annotated[str, BeforeValidator(_names.parse_dtype)]
PathText = Annotated[
    str,
    Field(pattern=r"^[^\x00]+$", max_length=4096),
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
]


class Section(BaseModel):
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
                raise conflict(str(key), f"unknown key; {_advise_on_key(str(key), cls)}")
        # An empty YAML value means "not set".
        return {key: value for key, value in data.items() if value is not None}


class Model(Section):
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


class Input(Section):
    shape: Annotated[
        list[Count],
        Field(max_length=8),
        BeforeValidator(_units.parse_shape, json_schema_input_type=list[int] | int | str),
    ]
    dtype: Annotated[str, BeforeValidator(_names.parse_tensor_dtype)] = "float32"
    name: str | None = None
    high: Count | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (elements := math.prod(self.shape)) > _MAX_SAMPLE_ELEMENTS:
            raise conflict(
                "shape",
                f"one sample would hold {elements:.3g} values; "
                "give the shape of a single sample, without the batch dimension",
            )
        if self.high is not None and "int" not in self.dtype:
            raise conflict("high", "applies to integer inputs only; add dtype: int64")
        return self


class Dataset(Section):
    inputs: Annotated[list[Input], Field(min_length=1, max_length=64)] | None = None
    classes: Count | None = None
    batch: Annotated[str, _source("python")] | None = None
    source: Annotated[str, _source("python", "imagefolder", "npz")] | None = None
    args: dict[str, JsonValue] = {}
    size: Annotated[int, Field(ge=1, le=2**53), typed(_units.parse_int)] | None = None
    sequence_length: Count | None = None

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
            raise conflict(given[1], f"cannot be combined with {given[0]}; keep one of them")
        if self.args and not (self.batch or self.source):
            raise conflict("args", "are passed to dataset.source or dataset.batch; set one")
        if self.classes and (self.batch or self.source):
            raise conflict("classes", f"is for synthetic targets; {given[0]} brings its own")
        return self


class Baseline(Section):
    batch_size: Count = 32
    dtype: _Dtype | None = None


class Limits(Section):
    min_batch_size: Count = 1
    max_batch_size: Count = 65536
    multiple_of: Count = 1
    effective_batch_size: Count | None = None
    memory: Annotated[int, typed(_units.parse_bytes)] | None = None
    headroom: Share = 0.1
    latency_ms: Annotated[float, Field(gt=0), typed(_units.parse_milliseconds, float)] | None = None
    time: Annotated[float, Field(gt=0, le=30 * 86400), typed(_units.parse_seconds, float)] = 600.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        low, high = self.min_batch_size, self.max_batch_size
        if low > high:
            raise conflict("min_batch_size", f"{low} is above max_batch_size ({high}); lower it")
        if high // self.multiple_of * self.multiple_of < low:
            raise conflict(
                "multiple_of",
                f"no multiple of {self.multiple_of} lies from {low} to {high}; widen the bounds",
            )
        return self


def _advise_on_key(key: str, section: type[Section]) -> str:
    from batchfit._spec import Spec  # it is made of these sections

    homes: dict[str, type[Section]] = {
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
