"""Checks that a start of a script really took what its trial asked for."""

from __future__ import annotations

from collections.abc import Mapping

from batchfit._process.benches.script_options import ScriptOptions
from batchfit._process.settings.base import ACCUMULATION, DTYPE, Setting
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.scripts.messages import FirstSteps


class ScriptChecks:
    """For all but the batch size, whose `Meaning` has to be found first."""

    def __init__(self, settings: Mapping[str, Setting]) -> None:
        self._settings = settings
        self.options = ScriptOptions(settings)

    def require(self, first: FirstSteps, point: Point, accumulation: int) -> None:
        if DTYPE in self._settings:
            self._require_dtype(first, point.dtype)
        if ACCUMULATION in self._settings and first.trains:
            self._require_accumulation(first, accumulation)
        self.options.require(first, dict(point.options))

    def _require_dtype(self, first: FirstSteps, dtype: str) -> None:
        ran, flag = first.dtype or "as-is", self._settings[DTYPE].where
        if dtype not in {ran, ran.removesuffix("-true"), "fp32" if ran == "tf32" else ran}:
            message = f"the script computed in {ran} when {flag} asked for {dtype}"
            raise Failure("unsupported", message)

    def _require_accumulation(self, first: FirstSteps, accumulation: int) -> None:
        # An epoch's end may force an update, but never several batches where one was asked for.
        is_ignored = first.batches_per_update == 1 < accumulation and not first.dataset_size
        if first.dataset_size and first.dataset_size >= 3 * accumulation * first.batch_size:
            is_ignored = first.batches_per_update < accumulation
        if is_ignored:
            name, count = self._settings[ACCUMULATION].where, first.batches_per_update
            cause = f"the script updates after {count} batch(es) when {name} is {accumulation}"
            raise refusal("flag_ignored", f"{cause}; check that this is its flag for accumulation")
