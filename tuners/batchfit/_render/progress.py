"""On standard error: a line that updates on a terminal, and a line per trial elsewhere."""

from __future__ import annotations

import contextlib
import math
import re
import textwrap
from typing import Self

from rich import progress
from rich.console import Console

from batchfit._records.trial import Trial
from batchfit._render.rows import trial_labels, variant_label
from batchfit._search.outlook import Outlook
from batchfit._units import format_bytes, format_duration, format_rate

_PHASES = {
    "option": "trying options",
    "whole_run": "running to the end",
    "training_test": "testing how it learns",
    "baseline": "timing the baseline",
    "confirm": "confirming",
    "comparison": "comparing with the baseline",
    "repeat": "repeating",
}


def printable(value: object) -> str:
    """Users' text must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(value))


def progress_text(outlook: Outlook) -> str:
    """The phase, and after a comma how long the job has left."""
    text = _PHASES.get(outlook.plan.purpose, "exploring")
    if outlook.seconds_left:
        text += f", about {format_duration(math.ceil(outlook.seconds_left))} left"
    if outlook.limit_needed:
        text += f", though its starts need a time limit of {math.ceil(outlook.limit_needed / 60)}m"
    return text


class _Console(Console):
    """A job goes on when nobody can read of its progress."""

    def on_broken_pipe(self) -> None:
        self.quiet = True


class Progress:
    """Shows each trial as it ends, for as long as it is entered.

    With `is_shown` None, it shows in a terminal or a notebook.
    """

    def __init__(self, opening: str, is_shown: bool | None = True) -> None:
        watched = Console(stderr=True)
        if is_shown is None:
            is_shown = watched.is_terminal or watched.is_jupyter
        self._console = _Console(
            stderr=True,
            markup=False,
            highlight=False,
            emoji=False,
            quiet=not is_shown,
            force_jupyter=False,
        )
        self._is_live = is_shown and watched.is_terminal and not watched.is_jupyter
        columns = (
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[phase]}", markup=False),
            progress.TextColumn("{task.description}", markup=False),
        )
        # Redrawing often would take processor time from what is being measured.
        self._live = progress.Progress(
            *columns, console=self._console, transient=True, refresh_per_second=2
        )
        self._task = self._live.add_task(printable(opening), phase="")
        self._phase = ""

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            with contextlib.suppress(OSError):
                self._live.stop()

    def look_ahead(self, outlook: Outlook) -> None:
        running = f": batch {outlook.plan.points[0].batch_size}" if self._is_live else ""
        self.show_phase(progress_text(outlook) + running)

    def show_phase(self, text: str) -> None:
        """A terminal shows what is running; a log gets a line when the phase changes."""
        phase = text.partition(",")[0]
        if self._is_live:
            self._live.update(self._task, phase=f"{printable(text)};")
        elif phase != self._phase:
            self.update(text)
        self._phase = phase

    def update(self, news: Trial | str) -> None:
        line = printable(news if isinstance(news, str) else _describe(news))
        self._live.update(self._task, description=line)
        if not self._is_live:
            with contextlib.suppress(OSError):
                self._console.print(line, soft_wrap=True)


def _describe(trial: Trial) -> str:
    variant = f" {variant_label(trial)}".removeprefix(" as-is")
    line = f"trial {trial.number}: batch {trial.batch_size}{variant}, {trial.status}"
    if trial.samples_per_second:
        line += f", {format_rate(trial.samples_per_second)} samples/s"
    if trial.peak_memory_bytes:
        line += f", {format_bytes(trial.peak_memory_bytes)}"
    if trial.message and not trial.samples_per_second:
        line += ": " + textwrap.shorten(trial.message.partition("\n")[0], 80, placeholder=" ...")
    labels = trial_labels(trial)
    return f"{line} ({'; '.join(labels)})" if labels else line
