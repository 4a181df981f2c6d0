"""What becomes of the samples that a batch size leaves over at the end of an epoch."""

from __future__ import annotations

from batchfit_probe.fast_forward.ledger import Batches
from batchfit_probe.fast_forward.state import RunState
from batchfit_probe.loops.events import Epoch, EpochClosed, EpochOpened


class LastBatches:
    """They make a short batch, which the program may not take, or they are dropped."""

    def __init__(self, state: RunState) -> None:
        # The samples of each evaluation that takes only whole batches.
        self.evaluated: set[int] = set()
        self._state = state
        # The passes that had run when each epoch began.
        self._opened_at: dict[int, int] = {}

    def short_size(self, epoch: Epoch) -> int | None:
        """For the batch that it is about to give, if skipping has made a full one its last."""
        state = self._state
        is_last = state.ledger.done.get(Batches(epoch.number), 0) + 1 == epoch.batches
        if not (state.tries_short_batches and is_last and epoch.number in state.shortened):
            return None
        return None if epoch.drops_last else epoch.left_over

    def record(self, event: EpochOpened | EpochClosed) -> None:
        epoch, state = event.epoch, self._state
        if not (epoch.drops_last and epoch.samples):
            return
        if isinstance(event, EpochOpened):
            self._opened_at[epoch.number] = state.passes
            return
        is_read = event.is_exhausted or epoch.number in state.shortened
        if self._opened_at.pop(epoch.number, None) == state.passes > 0 and is_read:
            self.evaluated.add(epoch.samples - epoch.left_over)
