"""What was measured, and on what."""

from __future__ import annotations

from typing import Literal

from batchfit._records.base import Record


class Device(Record):
    """A processor or a GPU, as one framework sees it."""

    id: str
    """What `device` takes to choose it, such as `cpu` or `cuda:1`."""
    kind: str
    """The id without its number."""
    name: str
    """The product's name."""
    total_memory_bytes: int | None = None
    """All of its memory."""
    free_memory_bytes: int | None = None
    """What other processes left when it was looked at."""
    shares_host_memory: bool = False
    """Whether its memory is the host's, as on a CPU and on Apple silicon."""
    dtypes: dict[str, str] = {}
    """Each dtype that runs on it: `native`, `emulated`, or `unknown` where only timing can tell."""
    driver: str | None = None
    """The version of CUDA, HIP or whatever else drives it."""
    framework: str
    """The framework that listed it."""
    framework_version: str
    """That framework's version."""
    threads: int | None = None
    """How many threads the framework uses for one operation."""
    node: str | None = None
    """The machine that has it, in a service's list."""


class Environment(Record):
    """The hardware and software that the figures hold for."""

    devices: list[Device]
    """The devices that were measured."""
    driver: str | None
    """The version of CUDA, HIP or whatever else drives the device."""
    framework: str
    """The framework or runtime that ran the steps."""
    framework_version: str
    """That framework's version."""
    python_version: str
    """Of the interpreter that ran the model."""
    threads: int
    """How many threads the framework used for one operation."""
    host: str
    """The machine's name."""
    batchfit_version: str
    """The release that made the report."""


class Generation(Record):
    """How `generate` was called and timed."""

    new_tokens: int
    """Made for each sequence, without an early end."""
    method: str
    """`shortcut`: a few tokens at three lengths of the cache. Or `full_calls`."""
    why_full_calls: str | None = None
    """Why the shortcut was not used."""
    length_argument: str = "max_new_tokens"
    """The argument of `generate` that took `new_tokens`."""
    is_transformers: bool = True
    """False for a `generate` of the model's own making."""
    is_encoder_decoder: bool = False
    """Whether the prompt goes to an encoder."""


class Step(Record):
    """How one step was really called. Parts of a batch are Python expressions of `batch`, as the
    loader gave it, such as `batch[0]` or `batch['image']`."""

    runner: str = "loop"
    """What ran it: a plain `loop`, a `lightning` or `transformers` Trainer, or `keras`."""
    call: str
    """The call with its shapes, such as `forward(32x64 int64, targets=32x64 int64)`."""
    batch: str = "sequence"
    """The batch's form: `tensor`, `sequence`, `mapping` or `object`."""
    arguments: list[str] = []
    """The model's positional arguments. Empty where the user's own code takes the batch apart."""
    keywords: dict[str, str] = {}
    """Its keyword arguments, with the targets if it takes them."""
    targets: str | None = None
    """The targets, if the batch has any."""
    loss: str | None = None
    """The loss in words, such as `cross_entropy` or `the model's own`; null for inference."""
    loss_code: str | None = None
    """For PyTorch: the loss as an expression of `output`, `batch`, `F` (`torch.nn.functional`) and
    the user's `criterion`, or `loss_fn(model, batch)` for the user's function."""
    optimizer: str | None = None
    """The classes of the optimizers that stepped."""
    trained_share: float | None = None
    """The share of all parameters that got a gradient and were updated."""
    batch_size_fields: list[str] = []
    """The attributes that were set to each trial's batch size, such as
    `model.hparams.batch_size`."""
    generation: Generation | None = None
    """For `mode: generate`."""


class Workload(Record):
    """The model and the data, as they were found."""

    model_class: str
    """The model's class, with its module."""
    parameters: int
    """How many values its weights hold."""
    trainable_parameters: int
    """How many of those get a gradient in training."""
    input_shapes: list[list[int]]
    """Of one batch at the size that was confirmed, or else the first that ran."""
    step: Step | None = None
    """How a step was called, on that batch."""
    weights: Literal["random", "pretrained", "own"] = "own"
    """What the timings and the numerics check saw; `own` weights came from the user's code."""
    repository: str | None = None
    """The hub's repository that the model came from."""
    revision: str | None = None
    """That repository's commit."""
    keeps_saved_policy: bool = False
    """Whether a Keras model ignores the global dtype policy, as a saved one does."""
    own_dtype: str | None = None
    """What `as-is` computes in."""
    batch_flag: str | None = None
    """For a script: the flag that was varied."""
    file_guard: Literal["overlay", "mirror", "unprotected"] | None = None
    """For a script or a live trainer: what kept your files unchanged."""
    data_form: str | None = None
    """What `dataset.source` gave, such as `dataset`, `loader` or `arrays`; snippets build on it."""
    dataset_size: int | None = None
    """How many samples the dataset has."""
    samples_scanned: int | None = None
    """How many of them were read to find the largest."""
    samples_vary_in_size: bool | None = None
    """Whether those differed in shape."""
    files: dict[str, str] = {}
    """The digest of each file that was imported or read, by its path from the root: its SHA-256,
    or four digits for a short file that may hold a secret. A name with `*` stands for many."""
    packages: dict[str, str] = {}
    """The version of each installed package that was imported, by its distribution's name."""
    package_folders: dict[str, str] = {}
    """The folder of each of those that lay outside the interpreter's own folders and `PYTHONPATH`;
    by its path from the root if it is inside."""
