"""Runs `doctor`, the device contract tests and real tunings on a GPU, and writes one JSON file."""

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
SMALL = ("torchvision:resnet18", "--mode=infer", "--dtypes=fp32", "--max-batch-size=256")
FED = (*SMALL, "--dataset=python:benchmarks/tiny.py:pictures")
# What only a card can show, by where it stands in that step's recommendation.
EXPECTED = {
    "training": ("flops.share", "step.transfer_ms"),
    "energy": ("joules_per_sample", "step.device_utilization"),
    "feeding": ("step.data_wait_ms", "step.overlap_speedup", "loader.pin_memory"),
}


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


def missing(result: dict[str, Any], keys: tuple[str, ...]) -> list[str]:
    def value(key: str) -> Any:
        found = result["output"]["recommendation"]
        for part in key.split("."):
            found = (found or {}).get(part)
        return found

    return [key for key in keys if value(key) is None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    args = parser.parse_args()
    on_device = ("--device", args.device, "--json")
    tune = (*BATCHFIT, "tune", *on_device, "--time", "85s")
    # The time-outs add up to less than eight minutes.
    steps = {
        "doctor": ((*BATCHFIT, "doctor", *on_device), 80),
        "contract": (
            ("-m", "pytest", "-v", "-k", "real", "tests/probe/test_device_contract.py"),
            60,
        ),
        "training": ((*tune, "torchvision:resnet50"), 95),
        "largest": (
            (*tune, "torchvision:vit_b_16", "--mode=infer", "--objective=largest", "--memory=4GiB"),
            95,
        ),
        "energy": ((*tune, *SMALL, "--objective=energy", "--time=45s"), 55),
        "feeding": ((*tune, *FED, "--time=45s"), 55),
        "live": (("benchmarks/live_check.py",), 38),
    }
    results = {}
    for name, (arguments, seconds) in steps.items():
        kind = results["doctor"]["output"]["device"]["kind"] if results else None
        if name in ("energy", "feeding") and kind not in ("cuda", "rocm"):
            continue
        if name == "live":
            arguments += (results["doctor"]["output"]["device"]["id"],)
        results[name] = result = run(arguments, seconds)
        if result["ok"] and name in EXPECTED and kind != "cpu":
            result["missing"] = missing(result, EXPECTED[name])
            result["ok"] = not result["missing"]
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
