"""Checks that a start of a script really took what its trial asked for."""

from __future__ import annotations

from collections.abc import Mapping

from batchfit._process.benches.script_options import ScriptOptions
from batchfit._process.settings.base import ACCUMULATION, AS_IS, DTYPE, Setting
from batchfit._process.settings.placeholders import Placeholder
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.scripts.messages import FirstSteps


class ScriptChecks:
    """For all but the batch size, whose `Meaning` has to be found first."""

    def __init__(self, settings: Mapping[str, Setting], options: ScriptOptions) -> None:
        self._settings = settings
        self._options = options

    def require(self, first: FirstSteps, point: Point, accumulation: int) -> None:
        if point.dtype != AS_IS:
            self._require_dtype(first, point.dtype)
        if ACCUMULATION in self._settings and first.trains:
            self._require_accumulation(first, accumulation)
        self._options.require(first, dict(point.options))

    def _require_dtype(self, first: FirstSteps, dtype: str) -> None:
        ran, setting = first.dtype or AS_IS, self._settings.get(DTYPE)
        flag = setting.where if setting else "the descriptor"
        # Only the user can say that casting the weights is meant.
        cast = ran.removesuffix("-true") if isinstance(setting, Placeholder) else ran
        if dtype not in {ran, cast, "fp32" if ran == "tf32" else ran}:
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
