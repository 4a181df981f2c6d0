"""The descriptor, as the probe gets it: validated JSON, with every default filled in.

docs/reference.md describes the keys. Those that no probe or bench reads are not listed.
"""

from __future__ import annotations

from typing import Any, TypedDict


class ModelSection(TypedDict):
    """The descriptor's `model`."""

    source: str
    args: dict[str, Any]
    task: str
    argv: list[str]
    launcher: list[str]
    settings: dict[str, str]
    allow_unused: bool
    generation: dict[str, Any]
    full_calls: bool


class InputSection(TypedDict, total=False):
    """One of `dataset.inputs`. Those that the probe makes itself may hold only a shape."""

    shape: list[int]
    dtype: str
    name: str | None
    high: int | None
    batch_axis: int


class DatasetSection(TypedDict):
    """The descriptor's `dataset`."""

    inputs: list[InputSection] | None
    classes: int | None
    target_shape: list[int] | None
    batch: str | None
    source: str | None
    args: dict[str, Any]
    sequence_length: int | None
    new_tokens: int | None
    size: int | None


class LimitsSection(TypedDict):
    """The descriptor's `limits`."""

    min_batch_size: int
    max_batch_size: int
    multiple_of: int
    effective_batch_size: int | None
    time: float
    headroom: float


class BaselineSection(TypedDict):
    """The descriptor's `baseline`."""

    batch_size: int | None
    accumulation_steps: int | None
    dtype: str | None
    learning_rate: float | None


class Job(TypedDict):
    """The whole descriptor."""

    model: ModelSection
    dataset: DatasetSection
    limits: LimitsSection
    baseline: BaselineSection
    device: str | list[str]
    mode: str
    runtime: str
    objective: str
    loss: str
    optimizer: str
    compile: bool
    options: str | list[str]
    root: str
    interpreter: str | None
    seed: int
    world_size: int
    allow_uploads: list[str]
    allow_unprotected_files: bool
    # Where the copies of live objects are; only in a job from `batchfit.tune`.
    live: dict[str, Any] | None
    # Packages to import before probes are forked.
    preload: list[str]
    # Environment variables that a script has been seen to set before its framework reads them.
    variables: dict[str, str]


def trains(job: Job) -> bool:
    """For what must be decided before there is a model, and so before there are `Steps`."""
    return job.get("mode") == "train"


def trainer_label(model_class: str) -> str:
    """What follows `live:` in the `model.source` of a trainer. No class has such a name."""
    return f"Trainer({model_class})"


def is_trainer(source: str) -> bool:
    return source.startswith("live:Trainer(")
