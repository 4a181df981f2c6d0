"""What was measured, and on what."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record


class Device(Record):
    id: str
    kind: str
    name: str
    total_memory_bytes: int | None = None
    free_memory_bytes: int | None = None
    shares_host_memory: bool = False
    dtypes: dict[str, str] = {}
    driver: str | None = None
    framework: str
    framework_version: str
    threads: int | None = None
    # The machine that has it, in a service's list.
    node: str | None = None


class Environment(Record):
    devices: list[Device]
    driver: str | None
    framework: str
    framework_version: str
    python_version: str
    threads: int
    host: str
    batchfit_version: str


class Workload(Record):
    model_class: str
    parameters: int
    trainable_parameters: int
    # Of one batch at the size that was confirmed, or else the first that ran.
    input_shapes: list[list[int]]
    # What the timings and the numerics check saw.
    weights: Literal["random", "pretrained", "own"] = "own"
    # A hub's repository and its commit.
    repository: str | None = None
    revision: str | None = None
    # A Keras model ignores the global dtype policy, as a saved one does.
    keeps_saved_policy: bool = False
    dataset_size: int | None = None
    samples_scanned: int | None = None
    samples_vary_in_size: bool | None = None
    # SHA-256 of each project file that was imported, by its path from the root.
    files: dict[str, str] = {}
