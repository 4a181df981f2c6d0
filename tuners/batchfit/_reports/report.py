"""The report: the same JSON in Python, on the command line and over REST.

A figure that was not measured is None.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from batchfit._descriptor.spec import Spec
from batchfit._records.base import Message
from batchfit._records.fingerprint import fingerprint, question_key
from batchfit._records.report import ReportRecord
from batchfit._secrets.output import Redactor

if TYPE_CHECKING:
    import optuna

    from batchfit._reports.applying import Applied


class Report(ReportRecord):
    """Everything that a job measured and concluded."""

    @model_validator(mode="after")
    def _mask_secrets(self) -> Self:
        """Whether it was just measured or read from a file, so that nothing that shows or stores
        a report has to think of them."""
        if redactor := Redactor(self.spec.model.argv):
            vars(self).update(vars(redactor.record(self)), spec=self.spec._masked())
            if self.fingerprint and self.environment and self.environment.devices:
                # In an older file, it is a digest of the secrets too.
                key = question_key(self._question(), self.environment.devices[0])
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
        from batchfit._render.facts import Line
        from batchfit._render.progress import printable
        from batchfit._render.remedies import as_keywords, reworded
        from batchfit._render.summary import as_text, summary

        shown = reworded(self, as_keywords)
        paragraphs = summary(shown, "see .trials, .warnings and .advice", "report.apply()")
        if shown.error:
            paragraphs.insert(0, [Line(f"error: {shown.error.message}")])
        return printable(as_text(paragraphs))

    def __repr__(self) -> str:
        from batchfit._render.progress import printable
        from batchfit._render.rows import headline

        return printable(f"<Report: {headline(self)}>")

    def apply(
        self, root: str | os.PathLike[str] | None = None, *, device: str | None = None
    ) -> Applied:
        """Make the changes of `recommendation.patch`: to all its files, or to none.

        Args:
            root: The project's folder, if it is not where the job ran.
            device: The id or name of the device whose answer to apply; by default the best.

        Returns:
            What was done and the command to run, which `print` shows.

        Raises:
            BatchfitError: There is no answer, or a file has changed or cannot be written.
        """
        from batchfit._reports.applying import apply

        return apply(self, root, device)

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
