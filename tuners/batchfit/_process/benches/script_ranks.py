"""What changes in a script's job where the script runs as several processes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from batchfit._descriptor.kinds.learning import ONE_PROCESS
from batchfit._descriptor.script_processes import settings_file
from batchfit._descriptor.spec import Spec
from batchfit._process.watchdog import Watchdog
from batchfit._records.trial import Trial
from batchfit._search.bench import Recipe
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Block, DataInfo, ModelInfo, refusal
from batchfit_probe.scripts.messages import FirstSteps

_REFUSED_OBJECTIVES = {
    "learning": ONE_PROCESS,
    "energy": "energy is read from one GPU; use another objective for several processes",
}


class ScriptRanks:
    """For one process, everything stays as it is."""

    def __init__(self, job: Job, seen: FirstSteps | None) -> None:
        """`seen` are any steps that the survey has run."""
        self._job = job
        self.count = seen.ranks if seen else 1
        # How many ranks the one process stands for.
        self.pretended = seen.pretended_ranks if seen else None
        self.world_size = self.pretended or self.count
        if self.world_size > 1 and (cause := _REFUSED_OBJECTIVES.get(job["objective"])):
            raise refusal("launcher", cause)
        if self.count > 1 and job["world_size"] not in (1, self.count):
            cause = f"the script starts {self.count} processes by itself"
            raise refusal("launcher", f"{cause}; remove world_size, or start it with torchrun")

    def adapted(self, spec: Spec) -> Spec:
        if self.world_size == 1:
            return spec
        if (spec.limits.effective_batch_size or 0) % self.world_size:
            cause = f"`limits.effective_batch_size` cannot be split over {self.world_size} ranks"
            raise refusal("no_batch_size", f"{cause}; use a multiple")
        # Without real results, no dtype could be compared with fp32.
        dtypes = {"dtypes": ["as-is"]} if self.pretended and spec.dtypes == "auto" else {}
        return Spec.load(spec, {"world_size": self.world_size, **dtypes})

    def data(self, own: DataInfo) -> DataInfo:
        """Rank 0's loader gives one rank's share."""
        return replace(own, size=own.size and own.size * self.world_size)

    def recipe(self, own: Recipe) -> Recipe:
        cause = "its learning cannot be tested while the other ranks are only pretended"
        return own._replace(why_untestable=cause) if self.pretended else own

    def model(self, found: ModelInfo) -> ModelInfo:
        """The answer also rests on the launcher's settings."""
        root = Path(self._job["root"])
        file = settings_file(self._job["model"]["launcher"], root)
        return (
            replace(found, files=found.files | {os.path.relpath(file, root): ""}) if file else found
        )

    def require_same(self, earlier: Sequence[Trial]) -> None:
        timings = (timing for trial in earlier for timing in trial.timings)
        if other := {len(timing.ranks or ()) or 1 for timing in timings} - {self.count}:
            cause = (
                f"the earlier trials ran {min(other)} process(es), and now there are {self.count}"
            )
            raise refusal("launcher", f"{cause}; tune again from the start")


def with_rank_totals(block: Block, watchdog: Watchdog) -> Block:
    """Adds each rank's workers to its memory. One GPU's energy says nothing of them all."""
    if not (ranks := block.ranks):
        return block
    peaks = watchdog.totals([rank["peak_memory_bytes"] or 0 for rank in ranks])
    ranks = [own | {"peak_memory_bytes": peak} for own, peak in zip(ranks, peaks, strict=True)]
    return replace(block, ranks=ranks, joules=None)
