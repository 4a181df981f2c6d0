"""Writes a script's answer as its user gets it: a command, a patch and a list of changes."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping

from batchfit._descriptor.names import MASKS
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_ranks import ScriptRanks
from batchfit._process.benches.script_survey import OwnRun
from batchfit._process.settings.base import ACCUMULATION
from batchfit._records.recommendation import Recommendation, SettingChange
from batchfit._search.bench import Point


class ScriptAnswer:
    def __init__(
        self,
        script: ScriptLauncher,
        own: OwnRun,
        ranks: ScriptRanks,
        mask: list[str],
        is_local: bool,
    ) -> None:
        """`mask` is from `gpu_mask`. A job that is not local runs in a service."""
        self._script, self._own, self._ranks = script, own, ranks
        self._mask, self._is_local = mask, is_local
        # For each size, how many batches its trial's updates had.
        self.batches_per_update: dict[int, int] = {}

    def command(self, point: Point, accumulation: int, rate: float | None) -> str:
        launch = self._script.as_it_trains(point, accumulation, rate)
        return self._script.line(launch, self._is_local, self._mask)

    def changes(self, point: Point, accumulation: int, rate: float | None) -> list[SettingChange]:
        """A placeholder's own value may show only in the steps."""
        own, script = self._own, self._script
        seen = script.values(Point(own.size or 0, own.dtype or ""), own.accumulation, None)
        changes = (
            change._replace(before=seen.get(change.setting) or None)
            if script.is_placeholder(change.setting)
            else change
            for change in script.changes(point, accumulation, rate)
        )
        return [change for change in changes if change.before != change.after]

    def added_to(self, best: Recommendation) -> Recommendation:
        accumulation = best.accumulation_steps
        answer = Point.of(best), accumulation, best.learning_rate
        if ACCUMULATION not in self._script.settings:
            accumulation = self.batches_per_update.get(best.batch_size, self._own.accumulation)
        return best._replace(
            command=self.command(*answer),
            patch=self._script.patch(*answer),
            estimated=bool(self._ranks.pretended),
            setting_counts=self._setting_counts(),
            changes=self.changes(*answer),
            accumulation_steps=accumulation,
        )

    def _setting_counts(self) -> str | None:
        if self._ranks.world_size == 1:
            return None
        return "all_ranks" if self._script.shared_by > 1 else "one_rank"


def gpu_mask(kind: str, environment: Mapping[str, str]) -> list[str]:
    """The probe saw one GPU or none, and the real run must see the same."""
    name = MASKS.get(kind, "CUDA_VISIBLE_DEVICES")
    has_gpus = kind in MASKS or any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd")))
    if not has_gpus or name not in environment:
        return []
    return [f"{name}={shlex.quote(environment[name] if kind in MASKS else '')}"]
