"""What the real runs of every live trainer share."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from types import FunctionType
from typing import Any

from batchfit_probe.backends.pytorch.trainers.contents import Setup, TrainerData
from batchfit_probe.interfaces import OwnRun
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.protocol.trainer_messages import WholeRunPlan


class TrainerRun(OwnRun):
    """With the user's loaders, evaluation, callbacks, saving and length."""

    def __init__(
        self,
        setup: Setup,
        loaders: TrainerData,
        plan: WholeRunPlan,
        precision: Precision,
        device_type: str,
    ) -> None:
        """The model is on its device, in its precision."""
        self._setup, self._loaders, self._plan = setup, loaders, plan
        self._precision, self._device_type = precision, device_type
        # For its checkpoints. It goes with the trial's other files.
        self._folder = tempfile.mkdtemp()

    def own_code(self) -> tuple[list[FunctionType], dict[str, str]]:
        own = self._setup.own_code
        return own.within(self._owners()), own.texts

    @abstractmethod
    def compile(self) -> None:
        """As the trials do."""

    @abstractmethod
    def _owners(self) -> list[Any]:
        """The objects that may be of the user's own classes."""
