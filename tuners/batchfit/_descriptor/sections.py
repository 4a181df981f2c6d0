"""The descriptor's sections, and the kinds of value that they hold."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError

from batchfit import _units
from batchfit._descriptor import names, source_hints
from batchfit._descriptor.bounds import short
from batchfit._descriptor.names import Source
from batchfit_probe import launchers, registry
from batchfit_probe.project import tasks

_MAX_SAMPLE_ELEMENTS = 2**32
_LENGTH_SETTINGS = {"max_new_tokens", "min_new_tokens", "max_length", "min_length"}
_LONGEST_COMMAND = 2**15
_MOST_INPUTS = 64


def typed(parse: Callable[[object], object], number: type = int) -> BeforeValidator:
    return BeforeValidator(parse, json_schema_input_type=number | str)


def choice(literal: object) -> BeforeValidator:
    return BeforeValidator(partial(names.parse_choice, known=get_args(literal)))


def _source(*schemes: str) -> AfterValidator:
    return AfterValidator(lambda text: str(Source.parse(text, schemes)))


def builtin_or_python(*known: str) -> AfterValidator:
    def parse(text: str) -> str:
        if ":" in text:
            return str(Source.parse(text, ("python",)))
        return names.parse_choice(text.replace("-", "_"), (*known, "python:FILE:NAME"))

    return AfterValidator(parse)


def _parse_argv(value: object) -> object:
    short(value, _LONGEST_COMMAND)
    words = shlex.split(value) if isinstance(value, str) else value
    return list(map(_word, words)) if isinstance(words, list | tuple) else words


def _word(value: object) -> object:
    # YAML reads an unquoted {batch_size} as a mapping.
    if isinstance(value, Mapping) and list(value.values()) == [None]:
        return f"{{{next(iter(value))}}}"
    if isinstance(value, bool):
        raise ValueError(f"put {str(value).lower()} in quotes, spelled as the script wants it")
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def conflict(key: str, message: str) -> PydanticCustomError:
    """An error that a whole section finds in one of its keys."""
    return PydanticCustomError("conflict", "{message}", {"key": key, "message": message})


Count = Annotated[int, Field(ge=1, le=2**31), typed(_units.parse_int)]
Share = Annotated[float, typed(_units.parse_share, float)]
_Milliseconds = Annotated[float, Field(gt=0), typed(_units.parse_milliseconds, float)]
_LearningRate = Annotated[float, Field(ge=1e-12, le=1e6), typed(_units.parse_number, float)]
_Dtype = Annotated[str, BeforeValidator(names.parse_dtype)]
_Shape = Annotated[
    list[Count],
    Field(max_length=8),
    BeforeValidator(_units.parse_shape, json_schema_input_type=list[int] | int | str),
]
PathText = Annotated[
    str,
    Field(pattern=r"^[^\x00]+$", max_length=4096),
    BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path),
]


class Section(BaseModel):
    """A part of the descriptor. The text under each field is its description in OpenAPI."""

    # How its keys are written, for the sections that a misplaced key may belong to.
    _prefix: ClassVar[str | None] = None
    # Keys and values of a later version. Only lenient reading fills this.
    _unknown: dict[str, Any] = PrivateAttr({})
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    # A return type would replace the section's schema in OpenAPI.
    @model_serializer(mode="wrap")
    def _with_unknown(self, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """Dropping them would turn the descriptor into another question."""
        if not self._unknown:
            return dump(self)
        blanks = {key: None for key in self._unknown if key in type(self).model_fields}
        return dump(self.model_copy(update=blanks)) | self._unknown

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
    """The model to measure."""

    source: str
    """`torchvision:NAME`, `timm:NAME`, `hf:REPO_OR_FOLDER`, `keras:APPLICATION_OR_FILE`,
    `onnx:FILE`, `python:FILE_OR_MODULE:FACTORY`, `script:FILE` or `script:-m MODULE`.
    A notebook is a script."""
    argv: Annotated[
        list[Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=8192)]],
        Field(max_length=1024),
        BeforeValidator(_parse_argv, json_schema_input_type=list[str] | str),
    ] = []
    """A script's arguments. They may hold `{batch_size}`, `{accumulation_steps}`, `{dtype}` and
    `{learning_rate}`. In reports and replies, tokens and passwords among them are masked."""
    launcher: Annotated[
        list[Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=4096)]],
        Field(max_length=256),
        BeforeValidator(_parse_argv, json_schema_input_type=list[str] | str),
    ] = []
    """The words before a script that runs as several processes: `torchrun` or `accelerate launch`,
    with its flags."""
    settings: dict[str, Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=4096)]] = {}
    """Where a script keeps `batch_size`, `accumulation_steps`, `learning_rate`, `dtype` or an
    option, if batchfit cannot tell: `FILE:KEY`, `FILE:NAME`, `FILE:LINE` or a flag. `as-is`
    leaves one alone."""
    args: dict[str, JsonValue] = {}
    """Keyword arguments for the factory."""
    task: str = "auto"
    """The head of an `hf:` model, such as `text-classification`."""
    allow_unused: bool = False
    """Whether it is meant that a step trains less than half of the trainable parameters."""
    generation: dict[str, JsonValue] = {}
    """For `mode: generate`: settings that replace the model's own, such as `num_beams`."""
    full_calls: bool = False
    """For `mode: generate`: whether every trial makes every token, without the shortcut."""
    # Where `argv` is masked: the arguments with their secrets, if this process was given them.
    _given_argv: Sequence[str] = PrivateAttr(())

    @field_validator("launcher")
    @classmethod
    def _check_launcher(cls, words: list[str]) -> object:
        if words and (cause := launchers.why_refused(words)):
            raise ValueError(cause)
        return words

    @field_validator("settings")
    @classmethod
    def _check_settings(cls, places: dict[str, str]) -> object:
        named = {
            names.parse_choice(name, names.SETTINGS): at.strip() for name, at in places.items()
        }
        if named.get("batch_size") == "as-is":
            raise ValueError("batch_size needs a place; to keep the size, use --batch-size N")
        return named

    @field_validator("generation")
    @classmethod
    def _check_generation(cls, settings: dict[str, JsonValue]) -> object:
        for name in sorted(settings.keys() & _LENGTH_SETTINGS):
            raise ValueError(f"{name} would set the length; use `dataset.new_tokens`")
        return {name: _units.number_if_any(value) for name, value in settings.items()}

    @field_validator("task")
    @classmethod
    def _check_task(cls, text: str, info: ValidationInfo) -> str:
        word = text.strip().lower().replace("_", "-")
        if word != "auto" and not info.data.get("source", "hf:").startswith("hf:"):
            raise ValueError("chooses the head of an hf: model only; remove it")
        return names.parse_choice(tasks.ALIASES.get(word, word), ("auto", *tasks.HEADS))

    @field_validator("source")
    @classmethod
    def _check_source(cls, text: str) -> str:
        return str(
            Source.parse(text, (*registry.catalogues(), "python", "script"), source_hints.for_name)
        )

    @field_validator("args")
    @classmethod
    def _read_numbers(cls, args: dict[str, JsonValue], info: ValidationInfo) -> object:
        """A catalogue's `"10"` means 10. The user's own factory gets exactly what was written."""
        catalogue = registry.catalogues().get(info.data.get("source", "").partition(":")[0])
        if catalogue is None:
            return args
        return {
            name: value if name in catalogue.text_args else _units.number_if_any(value)
            for name, value in args.items()
        }


class Input(Section):
    """One synthetic input of the model."""

    shape: _Shape
    """Of one sample, without the batch dimension."""
    dtype: Annotated[str, BeforeValidator(names.parse_tensor_dtype)] = "float32"
    """Of its elements, such as `float32` or `int64`."""
    name: str | None = None
    """The keyword to pass it by."""
    high: Count | None = None
    """Integer ids lie below this; without it they are ones."""
    batch_axis: Annotated[int, Field(ge=0, le=8), typed(_units.parse_int)] = 0
    """Where the batch dimension goes: 1 for a model that takes `[time, batch, features]`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (elements := math.prod(self.shape)) > _MAX_SAMPLE_ELEMENTS:
            raise conflict(
                "shape",
                f"one sample would hold {elements:.3g} values; "
                "give the shape of a single sample, without the batch dimension",
            )
        if self.batch_axis > len(self.shape):
            raise conflict("batch_axis", f"is beyond the shape; use 0 to {len(self.shape)}")
        if self.high is not None and "int" not in self.dtype:
            raise conflict("high", "applies to integer inputs only; add dtype: int64")
        return self


class Dataset(Section):
    """What the model is fed: at most one of `inputs`, `batch` and `source`."""

    _prefix = "dataset."
    inputs: Annotated[list[Input], Field(min_length=1, max_length=_MOST_INPUTS)] | None = None
    """Synthetic inputs; by default the model's own."""
    classes: Count | None = None
    """How many classes the synthetic targets have; by default the model's own."""
    target_shape: _Shape | None = None
    """Of one sample's synthetic targets, such as a mask's; by default one class, or one a token."""
    batch: Annotated[str, _source("python")] | None = None
    """`python:FILE:FN`, where `FN(batch_size)` returns a batch."""
    source: Annotated[str, _source("python", "imagefolder", "npz")] | None = None
    """Real data: `python:FILE:FN`, `imagefolder:DIR` or `npz:FILE`."""
    args: dict[str, JsonValue] = {}
    """Keyword arguments for `batch` or `source`."""
    size: Annotated[int, Field(ge=1, le=2**53), typed(_units.parse_int)] | None = None
    """Samples in an epoch; by default the source's length."""
    sequence_length: Count | None = None
    """Tokens in a synthetic sample; by default 512, or the model's limit if less."""
    new_tokens: Count | None = None
    """For `mode: generate`: tokens made for each prompt; by default the model's own, or 128."""

    @field_validator("inputs", mode="before")
    @classmethod
    def _accept_short_inputs(cls, value: object) -> object:
        items = list(value) if isinstance(value, list | tuple) else [value]
        if len(items) > _MOST_INPUTS:
            raise ValueError(f"holds more than {_MOST_INPUTS} inputs; use `dataset.batch`")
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
            raise conflict("args", "are passed to `dataset.source` or `dataset.batch`; set one")
        if self.target_shape and not self.classes:
            raise conflict("target_shape", "needs `dataset.classes`; set it")
        if self.classes and (self.batch or self.source):
            raise conflict("classes", f"is for synthetic targets; {given[0]} brings its own")
        return self


class Baseline(Section):
    """What you run today, which the answer is compared with."""

    _prefix = "baseline."
    batch_size: Count | None = None
    """By default your loader's, else 32."""
    dtype: _Dtype | None = None
    """By default `fp32` if that is searched, else the first dtype."""
    learning_rate: _LearningRate | None = None
    """By default your optimizer's. It also fills a script's `{learning_rate}`."""
    accumulation_steps: Count | None = None
    """Batches for each update; by default a script's or a trainer's own, else 1."""


class Limits(Section):
    """What the answer and the job must stay within."""

    _prefix = "limits."
    min_batch_size: Count = 1
    """The smallest to try."""
    max_batch_size: Count = 65536
    """The largest to try."""
    multiple_of: Count = 1
    """Only multiples of this are tried."""
    effective_batch_size: Count | None = None
    """`batch_size` times `accumulation_steps` times `world_size` is exactly this."""
    memory: Annotated[int, typed(_units.parse_bytes)] | None = None
    """The budget, in bytes or as `8GiB`; by default what is free."""
    headroom: Share = 0.1
    """The share of the budget left unused."""
    latency_ms: _Milliseconds | None = None
    """The limit on the p95 of one call, host to host."""
    first_token_ms: _Milliseconds | None = None
    """For `mode: generate`: the limit on the time until a batch has its first tokens."""
    per_token_ms: _Milliseconds | None = None
    """For `mode: generate`: the limit on the mean time for each later token."""
    time: Annotated[float, Field(gt=0, le=30 * 86400), typed(_units.parse_seconds, float)] = 600.0
    """For the whole job, in seconds or as `5m`."""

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
    if section._prefix == "" and key == "args":
        return "did you mean 'model.args', 'dataset.args', or for a script 'model.argv'?"
    if section._prefix is not None and key != "dtype":
        for other in sorted(Section.__subclasses__(), key=lambda kind: kind._prefix != ""):
            if (prefix := other._prefix) is not None and key in other.model_fields:
                return f"did you mean {prefix + key!r}{'' if prefix else ' at the top level'}?"
    return names.suggest(key, section.model_fields)
