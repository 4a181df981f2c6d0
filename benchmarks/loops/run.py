"""Tunes each loop of styles.py at one size, and compares the reported rate with a plain run's."""

from __future__ import annotations

import ast
import subprocess
import sys
from pathlib import Path

import batchfit

SCRIPT = Path(__file__).resolve().with_name("styles.py")
_SIZE, _PLAIN_SECONDS, _TOLERANCE = 32, 4, 0.1


def styles() -> list[str]:
    functions = (n for n in ast.parse(SCRIPT.read_text()).body if isinstance(n, ast.FunctionDef))
    return [f.name for f in functions if "style" in map(ast.unparse, f.decorator_list)]


def ratio(style: str) -> float:
    limits = {"min_batch_size": _SIZE, "max_batch_size": _SIZE, "time": 60}
    report = batchfit.tune(
        str(SCRIPT), argv=["--style", style], limits=limits, device="cpu", objective="throughput"
    )
    if not (best := report.recommendation):
        print(f"{style:36} {report.error}")
        return 0
    arguments = ["--style", style, "--batch-size", _SIZE, "--seconds", _PLAIN_SECONDS]
    plain = float(subprocess.check_output([sys.executable, SCRIPT, *map(str, arguments)]))
    left_out = ", ".join(f"{share:.0%} {name}" for name, share in (best.left_out or {}).items())
    print(f"{style:36} {best.samples_per_second / plain:.2f}  {left_out}", flush=True)
    return best.samples_per_second / plain


if __name__ == "__main__":
    ratios = [ratio(style) for style in sys.argv[1:] or styles()]
    right = sum(abs(value - 1) <= _TOLERANCE for value in ratios)
    print(f"{right} of {len(ratios)} within 10%; from {min(ratios):.2f} to {max(ratios):.2f}")
    sys.exit(right < len(ratios))
