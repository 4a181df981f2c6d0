"""What the tuner and the probe say to each other about a script."""

from __future__ import annotations

from dataclasses import dataclass, field

from batchfit_probe.fast_forward.messages import FastForwardPlan
from batchfit_probe.loops.outline import Outline
from batchfit_probe.loops.sketching import SketchPlan
from batchfit_probe.options.base import Loader
from batchfit_probe.protocol.messages import WarmUp

# Failure codes that the tuner acts on.
ENDED_EARLY, ONLY_INFERS, TOO_SLOW = "ended_early", "only_infers", "too_slow"


@dataclass(frozen=True)
class Flag:
    """One option of the script's parser, with the value that it got."""

    names: list[str]
    value: bool | int | float | str | None
    takes_integer: bool
    choices: list[str] = field(default_factory=list)
    # It must come before a subcommand, or before an argument that takes all the rest.
    goes_first: bool = False
    # What the script calls its value.
    variable: str = ""
    # It takes no value, and turns something on.
    is_switch: bool = False

    @property
    def name(self) -> str:
        is_short = self.names[0][:1] == "-" and self.names[0][:2] != "--"
        return max(self.names, key=len) if is_short else self.names[0]

    @property
    def meaning(self) -> str:
        """A single letter says little."""
        return self.name if len(self.name) > 2 else self.variable or self.name


@dataclass(frozen=True)
class Launch:
    """One start of the script."""

    argv: list[str]
    # None where the script's own behaviour decides.
    trains: bool | None
    # Whether to stop after the parser, and the flags that tell which parser is meant.
    reads_flags: bool = False
    named_flags: list[str] = field(default_factory=list)
    # The script may end at any step, so each one waits for the device.
    is_brief: bool = False
    checks_loss: bool = False
    # Each option that the arguments set; false where it is off.
    options: dict[str, bool | int] = field(default_factory=dict)
    # For a run of a race: the seeds of the weights, and of all that is drawn afterwards.
    seeds: list[int] = field(default_factory=list)
    # Set to take the script to its end, skipping most of its steps.
    fast_forward: FastForwardPlan | None = None
    # Set, with `seeds`, to sample the results of a step.
    sketch: SketchPlan | None = None
    # The patched files by their paths from the root. Each character stands for one byte.
    files: dict[str, str] = field(default_factory=dict)
    # The descriptor's `model.launcher` and `world_size`.
    launcher: list[str] = field(default_factory=list)
    world_size: int = 1
    # Whether it is to be rank 0 of `world_size` even without a launcher.
    pretends_ranks: bool = False
    # Whether further ranks may be forked.
    may_fork: bool = False


@dataclass(frozen=True)
class Started:
    """What a start has shown by its parser, or else by its model's first call."""

    flags: list[Flag]
    # The files that it has imported or read.
    files: list[str]


@dataclass(frozen=True)
class FirstSteps:
    """What a script's warm-up showed."""

    warm_up: WarmUp
    trains: bool
    # It made an optimizer that has not stepped, so each backward pass was taken for an update.
    has_idle_optimizer: bool
    # Of the largest batch: its size by the loader (0 without one), then each axis of its inputs.
    lengths: list[int]
    # The same, summed over an update; and the most that two axes of an input held together.
    totals: list[int]
    tokens: int
    # The index in `lengths` that samples were counted by.
    position: int
    # The loader draws each batch's size at random.
    is_ragged: bool
    batches_per_update: int
    dtype: str | None
    # How many samples the loader gives in an epoch.
    dataset_size: int | None
    drops_last: bool
    # Those of the launch's options that the steps really ran with.
    options: list[str] = field(default_factory=list)
    # Whether the running script can be given other batches.
    can_switch: bool = False
    # The optimizers' learning rates, the number of weights, and the model's input.
    rates: list[float] = field(default_factory=list)
    parameters: int = 0
    shapes: list[list[int]] = field(default_factory=list)
    # How many processes ran; and of how many it was the first, if the others were only pretended.
    ranks: int = 1
    pretended_ranks: int | None = None

    @property
    def batch_size(self) -> int:
        return self.lengths[self.position] if self.position < len(self.lengths) else 0


@dataclass(frozen=True)
class Observed:
    """What a longer look at the loop showed; see `Counting`."""

    recurring: list[int]
    period: int
    has_short_epochs: bool | None
    has_ended: bool
    # The files that it has imported or read, and the lines that do its work.
    files: list[str]
    outline: Outline
    # The loader that feeds the steps, and why workers would change what it gives.
    loader: Loader | None
    why_no_workers: str | None
    # How many GPUs its own mask names; None if it sets none.
    visible_gpus: int | None
