"""What the steps of every live trainer share."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from typing import Any

from batchfit_probe.backends.pytorch.paused.steps import PausedTraining
from batchfit_probe.backends.pytorch.trainers.contents import Setup, TrainerData
from batchfit_probe.backends.steps import Context
from batchfit_probe.numerics.precision import Precision


class TrainerSteps(PausedTraining):
    """Training steps that can also validate, with everything that training holds in place."""

    # What the user's run collects on this device from their others; set by a warm-up.
    gathered_bytes = 0

    def __init__(self, setup: Setup, loaders: TrainerData, context: Context) -> None:
        self._setup, self._loaders = setup, loaders
        # Callbacks write to the trainer's folder. This one goes with the trial's other files.
        self._folder = tempfile.mkdtemp()
        super().__init__(
            setup.model, context._replace(precision=setup.precision(context.precision))
        )
        if self.precision.name == "as-is":
            self.input_dtype = None

    def use_precision(self, precision: Precision) -> None:
        super().use_precision(self._setup.precision(precision))

    @abstractmethod
    def validate(self, batches: list[Any]) -> int:
        """On the loop's thread: runs a batch in host memory from each validation loader. Returns
        how many bytes of the device's memory their results take until the validation ends."""
