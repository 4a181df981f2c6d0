"""The options that a script is given: where they are written, and whether they took effect."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from batchfit._descriptor.spec import Spec
from batchfit._process.benches.script_launcher import ScriptLauncher
from batchfit._process.benches.script_survey import UNSEEN, ScriptSurvey
from batchfit._process.rewrites.options import loader_setting, option_setting
from batchfit._process.settings.base import Setting, Unwritable
from batchfit._records.recommendation import OptionResult
from batchfit._records.trial import Trial
from batchfit._search.bench import Point
from batchfit._search.option_kinds import only_computing
from batchfit_probe.options import OPTIONS
from batchfit_probe.options.base import does_not_apply
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.messages import FirstSteps


class ScriptOptions:
    """Each that can be written gets a place among the script's `settings`."""

    def __init__(self, script: ScriptLauncher, survey: ScriptSurvey) -> None:
        self._script, self._own, self._recipe = script, survey.own, survey.recipe
        # Why one cannot be written, as a clause.
        self.left_out: dict[str, str] = {}
        self._always_on: set[str] = set()

    def to_try(self, spec: Spec, seeks_speed: bool) -> list[str]:
        """Those with a placeholder, those that were asked for, and for speed the loader's."""
        script = self._script
        names = {*script.options} if spec.options in ("auto", []) else {*spec.options}
        names |= {*OPTIONS} if spec.options == "auto" and not names else set()
        names |= {
            n for n, kind in OPTIONS.items() if kind.feeds and seeks_speed and self._own.loader
        }
        wanted = (n for n in OPTIONS if n in names and not self._recipe.is_left_alone(n))
        return [
            n for n in wanted if (script.trains or not OPTIONS[n].needs_training) and self._add(n)
        ]

    def require(self, first: FirstSteps, on: Mapping[str, bool | int]) -> None:
        # Whether a compiled model saves memory cannot be seen.
        self._always_on |= {n for n in first.options if n not in on and not OPTIONS[n].saves_memory}
        for name in on:
            place = self._script.settings[name].where
            if name in self._always_on:
                raise does_not_apply(f"the script uses it also when {place} is off")
            if name not in first.options:
                raise Failure(
                    "unsupported", f"{place} took no effect: {OPTIONS[name].without_effect}"
                )

    def results(self, tried: list[OptionResult], asked: str | list[str]) -> list[OptionResult]:
        """With those that could not be written, and without the loader's that nobody asked for."""
        unwritten = (
            OptionResult(name=n, outcome="skipped", message=m) for n, m in self.left_out.items()
        )
        return [
            r
            for r in (*tried, *unwritten)
            if r.value or r.name in asked or not OPTIONS[r.name].feeds
        ]

    def _add(self, name: str) -> bool:
        try:
            self._script.settings[name] = self._script.settings.get(name) or self._place_of(name)
        except Unwritable as error:
            self.left_out[name] = str(error)
        return name not in self.left_out

    def _place_of(self, name: str) -> Setting:
        own, program = self._own, self._script.program
        if name == "workers" and own.why_no_workers:
            raise Unwritable(own.why_no_workers)
        if named := self._recipe.named(name):
            return named[0]
        if own.dtype is None:
            raise Unwritable(UNSEEN)
        if not OPTIONS[name].feeds:
            return option_setting(name, program)
        if own.loader is None:
            raise Unwritable("no PyTorch DataLoader feeds the steps")
        return loader_setting(name, program, own.loader)


def with_fastest_loader(point: Point, trials: Sequence[Trial]) -> Point:
    """For a test of training: workers change nothing that is learnt, so they shorten yours too."""
    alike = [t for t in trials if t.status == "ok" and only_computing(Point.of(t)) == point]
    fastest = max(alike, key=lambda trial: trial.samples_per_second or 0, default=None)
    return Point.of(fastest) if fastest and fastest.samples_per_second else point
