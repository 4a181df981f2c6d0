"""What a report holds. `batchfit.Report` adds the methods that show it."""

from __future__ import annotations

from typing import Literal

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message, Record
from batchfit._records.environment import Environment, Workload
from batchfit._records.recommendation import Crossover, Recommendation
from batchfit._records.trial import StopReason, Trial


class ReportRecord(Record):
    """Everything that a job measured and concluded."""

    schema_version: int = 1
    """Rises only when a key changes its meaning."""
    spec: Spec
    """The descriptor, with its defaults."""
    objective: str | None = None
    """The descriptor's, or what `auto` became. Null in reports from before there was `auto`."""
    status: Literal["succeeded", "failed", "cancelled"]
    """How the job ended."""
    error: Message | None = None
    """Why it failed."""
    stop_reason: StopReason
    """Why the search ended."""
    elapsed_seconds: float
    """The job's time, without queueing."""
    memory_budget_bytes: int | None = None
    """`limits.memory`, or what was free."""
    fingerprint: str | None = None
    """The same for the same question on the same hardware, framework and files."""
    origin: Literal["local", "service", "published"] = "local"
    """Measured here, by a service, or elsewhere and then published to one."""
    git_commit: str | None = None
    """The commit that `root` was at when the job began, if it lies in a git repository."""
    git_dirty: bool | None = None
    """Whether tracked files differed from that commit."""
    workload: Workload | None = None
    """The model and data as the probe found them."""
    environment: Environment | None = None
    """The devices and the software."""
    recommendation: Recommendation | None = None
    """The answer; with several devices, that of the best."""
    devices: list[Recommendation] = []
    """Each device's answer, the best first."""
    crossover: Crossover | None = None
    """Where the lead changes between the two best devices."""
    trials: list[Trial] = []
    """Every measurement, in order."""
    warnings: list[Message] = []
    """What may make the answer wrong for you."""
    advice: list[Message] = []
    """What else would make the workload faster."""

    def _question(self) -> Spec:
        """The descriptor, with the objective that was pursued."""
        return self.spec._with_objective(self.objective or self.spec._objective())
