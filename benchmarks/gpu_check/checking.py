"""What a case of gpu-check has to work with: commands that end in time, and strict judging."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, TypeVar

HERE = Path(__file__).resolve().parent
_Value = TypeVar("_Value")

# Every job here is short, and none keeps its batch size.
_ALWAYS = ("time_limit", "recipe_change")
# The processor is shared with whatever else the machine does.
_ON_THE_CPU = ("device_busy", "noisy")
# For the command's own start and end, around a job's `limits.time`.
_MARGIN_SECONDS = 4


class Failed(Exception):
    """Ends a case; its text says what was wrong."""


class Skipped(Exception):
    """Ends a case that this machine lacks a package or a GPU for."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failed(problem)


class Check:
    """One case's turn. `device` is as `batchfit doctor` describes it."""

    def __init__(self, device: dict[str, Any], seconds: float) -> None:
        self.device = device
        self.outputs: list[Any] = []
        self._end = time.monotonic() + seconds

    @property
    def on_gpu(self) -> bool:
        return self.device["kind"] != "cpu"

    @property
    def torch_device(self) -> str:
        return self.device["id"].replace("rocm", "cuda")

    def sized(self, card: _Value, cpu: _Value) -> _Value:
        return card if self.on_gpu else cpu

    def job_seconds(self, share: float = 1.0) -> float:
        """A `limits.time` that uses this share of what the case has left."""
        return max(1.0, round(share * (self._end - time.monotonic()) - _MARGIN_SECONDS, 1))

    def python(self, *arguments: object) -> str:
        """Runs Python in this folder, and returns what it printed."""
        done = self._run(arguments)
        require(done.returncode == 0, (done.stdout + done.stderr)[-2000:].strip())
        return done.stdout

    def json(self, *arguments: object) -> Any:
        """The same for a program that prints JSON. The caller judges it, whatever the exit."""
        done = self._run(arguments)
        try:
            self.outputs.append(json.loads(done.stdout))
        except ValueError:
            raise Failed((done.stdout + done.stderr)[-2000:].strip()) from None
        return self.outputs[-1]

    def tune(
        self, spec: dict[str, Any], warns: tuple[str, ...] = (), share: float = 1.0
    ) -> dict[str, Any]:
        """The judged report of `batchfit tune`. Paths count from this folder."""
        limits = spec.get("limits", {}) | {"time": self.job_seconds(share)}
        is_metal = self.device["kind"] == "mps" and spec.get("framework") == "tensorflow"
        device = "metal" if is_metal else self.device["id"]
        whole = spec | {"device": device, "root": str(HERE), "limits": limits}
        return self.judge(self.report_of(whole), warns)

    def report_of(self, spec: dict[str, Any]) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "job.json")).write_text(json.dumps(spec))
            return self.json("-m", "batchfit_cli", "tune", file, "--json")

    def judge(self, report: dict[str, Any], warns: tuple[str, ...] = ()) -> dict[str, Any]:
        """Requires a confirmed answer on the device, with no warning beyond `warns`."""
        require(report["recommendation"], f"no answer: {report['error']}")
        allowed = {*warns, *_ALWAYS, *self.sized((), _ON_THE_CPU)}
        if set(self.device["dtypes"].values()) != {"native"}:
            allowed.add("dtype_slow")
        found = [w for w in report["warnings"] if w["code"] not in allowed]
        require(not found, " ".join(f"warning {w['code']}: {w['message']}" for w in found))
        best = report["recommendation"]
        require(best["confirmed"], "the answer was not confirmed")
        require(
            best["device"].replace("metal", "mps") == self.device["id"],
            f"it ran on {best['device']}",
        )
        return report

    def _run(self, arguments: tuple[object, ...]) -> subprocess.CompletedProcess[str]:
        seconds = max(0.0, self._end - time.monotonic())
        command = [sys.executable, *map(str, arguments)]
        try:
            return subprocess.run(
                command, cwd=HERE, capture_output=True, text=True, timeout=seconds, check=False
            )
        except subprocess.TimeoutExpired:
            raise Failed(f"no end within its {seconds:.0f} s") from None


def require_figures(report: dict[str, Any], *keys: str) -> None:
    """Each dotted key of the recommendation must have been measured."""
    for key in keys:
        found = report["recommendation"]
        for part in key.split("."):
            found = (found or {}).get(part)
        require(found is not None, f"recommendation.{key} is missing")
