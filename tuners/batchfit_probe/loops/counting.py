"""What is known of a loop before its events are cut into steps."""

from __future__ import annotations

from dataclasses import dataclass, field

# Work that comes back within this many updates is part of training.
FEW_UPDATES = 32
# With at most this many batches an epoch, so is the work between epochs, unless it validates.
FEW_BATCHES = 8


@dataclass(frozen=True)
class Counting:
    """The defaults suit a loop of which nothing is known."""

    # The batch size that the program was given.
    expected: int | None = None
    # The index in a batch's `lengths` that counts its samples.
    position: int | None = None
    # Whether the size is that of a whole update, which the program splits into passes.
    whole_updates: bool = False

    # From a longer look at the program as the user runs it, since a trial may be too brief to show
    # them: the places of recurring work, the steps after which all work has recurred, and whether
    # the epochs are of `FEW_BATCHES`.
    recurring: list[int] = field(default_factory=list)
    period: int = 1
    has_short_epochs: bool | None = None
    # So many of a loader's batches without an update show that none will come.
    most_accumulated: int | None = None

    # From this start's earlier events, which have been dropped.
    trains: bool = True
    # No optimizer steps, so each backward pass ends a step.
    updates_by_hand: bool = False
    # The place of the backward pass that comes once for each batch; in inference, the module.
    anchor: int | None = None
    # The batch size of the loader whose samples are counted.
    loader_size: int | None = None
