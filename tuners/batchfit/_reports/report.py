"""The report: the same JSON in Python, on the command line and over REST.

A figure that was not measured is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

from pydantic import model_validator

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message, Record
from batchfit._records.environment import Environment, Workload
from batchfit._records.fingerprint import fingerprint, question_key
from batchfit._records.recommendation import Crossover, Recommendation
from batchfit._records.trial import StopReason, Trial
from batchfit._secrets.output import Redactor

if TYPE_CHECKING:
    import optuna


class Report(Record):
    """Everything that a job measured and concluded."""

    schema_version: int = 1
    """Rises only when a key changes its meaning."""
    spec: Spec
    """The descriptor, with its defaults."""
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

    @model_validator(mode="after")
    def _mask_secrets(self) -> Self:
        """Whether it was just measured or read from a file, so that nothing that shows or stores
        a report has to think of them."""
        if redactor := Redactor(self.spec.model.argv):
            vars(self).update(vars(redactor.record(self)), spec=self.spec._masked())
            if self.fingerprint and self.environment and self.environment.devices:
                # In an older file, it is a digest of the secrets too.
                key = question_key(self.spec, self.environment.devices[0])
                vars(self)["fingerprint"] = fingerprint(key, self.workload)
        return self

    def _with_secrets(self, argv: Sequence[str]) -> Report:
        """For the caller who supplied these arguments: its commands run, and it can be resumed.
        Its dumps and pages stay masked."""
        if (spec := self.spec._masked(argv)) is self.spec:
            return self
        best = self.recommendation and self.recommendation._with_secrets(argv)
        devices = [answer._with_secrets(argv) for answer in self.devices]
        return self.model_copy(update={"spec": spec, "recommendation": best, "devices": devices})

    @classmethod
    def _of_failure(cls, spec: Spec, code: str, message: str, seconds: float = 0.0) -> Report:
        error = Message(code=code, message=message)
        return cls(
            spec=spec, status="failed", stop_reason="failed", error=error, elapsed_seconds=seconds
        )

    def __str__(self) -> str:
        """The command line's summary."""
        from batchfit._render.progress import printable
        from batchfit._render.summary import Line, as_text, summary

        paragraphs = summary(self, more="see .trials, .warnings and .advice")
        if self.error:
            paragraphs.insert(0, [Line(f"error: {self.error.message}")])
        return printable(as_text(paragraphs))

    def __repr__(self) -> str:
        from batchfit._render.progress import printable
        from batchfit._render.rows import headline

        return printable(f"<Report: {headline(self)}>")

    def snippet(self, target: str | None = None) -> str:
        """The recommendation as code for `torch`, `lightning`, `transformers` or `keras`.

        By default, for the likeliest of them.

        Raises:
            BatchfitError: The target is unknown, or there is no recommendation.
        """
        from batchfit._render.snippets import snippet

        return snippet(self, target)

    def to_html(self) -> str:
        """The dashboard's view of this report, as one page that needs no network."""
        from batchfit._render.html import standalone

        return standalone(self)

    def _repr_html_(self) -> str:
        from batchfit._render.html import for_notebook

        return for_notebook(self)

    def to_optuna(self) -> optuna.Study:
        """The trials as an in-memory study, for `optuna.visualization` and the like."""
        from batchfit._render.optuna import to_study

        return to_study(self)
