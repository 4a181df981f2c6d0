"""Spares the jobs that run in the tests' own process their imports and their long runs.

Their probes are real, and each is new, but all are forked from a process that earlier jobs started.
Jobs of the command and of the service run as shipped, as do tests marked `as_shipped`. Run as a
program, this file is the command with such quick jobs.
"""

import functools
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from batchfit._process.launcher import Launcher
from batchfit._search.policy import SearchPolicy
from batchfit._search.question import Question

BRIEF = SearchPolicy(
    confirm_seconds=(0.5, 0.5), feed_seconds=0.3, noisy_long_runs=1, max_long_runs=4
)
_MOST_FORKERS = 4
_forkers = {}


class SharedLauncher(Launcher):
    def __enter__(self):
        self._key = self._what_it_imports()
        if forker := _forkers.pop(self._key, None):
            forker.output.take()
            forker.output._sink = self.on_output
            self._forker = forker
        return self

    def __exit__(self, *_):
        if self._key and self._forker and self._forker.process.poll() is None:
            _forkers[self._key], self._forker = self._forker, None
            close_forkers(keep=_MOST_FORKERS)
        super().__exit__()

    def prepare_fresh(self):
        if not self.forks:
            super().prepare_fresh()

    def fresh(self):
        return self.quick(lambda: None) if self.forks else super().fresh()

    def _what_it_imports(self):
        """None for a script or a trainer, whose forker is set up for its guard."""
        job, scheme = self.job, self.job["model"]["source"].partition(":")[0]
        if self.protection or not self.forks:
            return None
        variables = self.environment | {"PYTEST_CURRENT_TEST": ""}
        imports = (self.framework, scheme, job["mode"], job.get("preload") or None)
        return repr((imports, self.interpreter, Path.cwd(), sorted(variables.items())))


def close_forkers(keep=0):
    while len(_forkers) > keep:
        _forkers.pop(next(iter(_forkers))).as_probe().close()


def hurry(monkeypatch, policy=BRIEF):
    brief = SimpleNamespace(resolve=functools.partial(Question.resolve, policy=policy))
    monkeypatch.setattr("batchfit._tuning.device_run.Question", brief)
    monkeypatch.setattr("batchfit._tuning.opening.Launcher", SharedLauncher)
    monkeypatch.setattr("batchfit._process.benches.script_to_end.SHORT_RUN_SECONDS", 0)
    monkeypatch.setattr("batchfit._checking.rounds._SHORTEST", 0)


if __name__ == "__main__":
    from batchfit_cli import main

    hurry(pytest.MonkeyPatch(), replace(BRIEF, repeats=(3, 3)))
    main()
