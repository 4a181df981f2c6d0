"""Runs `doctor`, the device contract tests and two tunings on a GPU, and writes one JSON file."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
BATCHFIT = ("-m", "batchfit_cli")


def run(arguments: tuple[str, ...], seconds: int) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=REPOSITORY,
            capture_output=True,
            text=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return {"ok": False, "errors": f"no end after {seconds} s"}
    is_json = "--json" in arguments and done.stdout
    return {
        "ok": done.returncode == 0,
        "seconds": round(time.perf_counter() - start, 1),
        "output": json.loads(done.stdout) if is_json else done.stdout[-8000:],
        "errors": done.stderr[-8000:],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    args = parser.parse_args()
    on_device = ("--device", args.device, "--json")
    tune = (*BATCHFIT, "tune", *on_device, "--time", "2m")
    # The time-outs add up to less than eight minutes.
    steps = {
        "doctor": ((*BATCHFIT, "doctor", *on_device), 100),
        "contract": (
            ("-m", "pytest", "-v", "-k", "real", "tests/probe/test_device_contract.py"),
            90,
        ),
        "training": ((*tune, "torchvision:resnet50"), 135),
        "largest": (
            (*tune, "torchvision:vit_b_16", "--mode=infer", "--objective=largest", "--memory=4GiB"),
            135,
        ),
    }
    results = {}
    for name, (arguments, seconds) in steps.items():
        results[name] = result = run(arguments, seconds)
        print(f"{name}: {'ok' if result['ok'] else 'FAILED'}", flush=True)
        if name == "doctor" and not result.get("output"):
            print(result["errors"].strip())
            break
    is_ok = all(result["ok"] for result in results.values())
    args.output.write_text(json.dumps({"ok": is_ok, **results}, indent=1))
    print(f"wrote {args.output}")
    sys.exit(not is_ok)


if __name__ == "__main__":
    main()
