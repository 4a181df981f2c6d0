"""Proves a machine: runs each of `cases.py` on one device, and writes one JSON file."""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from cases import CASES
from checking import Check, Failed, Skipped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--seconds", type=float, default=470, help="for all cases together")
    parser.add_argument("--output", type=Path, default=Path("gpu-check.json"))
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    # The doctor finds the device for the others.
    waiting = [name for name in CASES if name in ("doctor", *(args.cases or CASES))]
    end, device = time.monotonic() + args.seconds, {"id": args.device}
    results: dict[str, dict[str, Any]] = {}
    while waiting:
        # What one case leaves of its share goes to the rest, so the total holds for any number.
        share = CASES[waiting[0]].weight / sum(CASES[name].weight for name in waiting)
        name, check = waiting.pop(0), Check(device, share * (end - time.monotonic()))
        results[name] = _run(name, check)
        if "kind" not in (device := check.device):
            break
        waiting = [name for name in waiting if CASES[name].applies_to(device["kind"])]
    is_ok = all(result["ok"] for result in results.values())
    args.output.write_text(json.dumps({"ok": is_ok, **results}, indent=1))
    print(f"{'passed' if is_ok else 'FAILED'}; the reports are in {args.output}")
    sys.exit(not is_ok)


def _run(name: str, check: Check) -> dict[str, Any]:
    start, problem, outcome = time.monotonic(), None, "ok"
    try:
        CASES[name].run(check)
    except Failed as failure:
        problem, outcome = str(failure), f"FAILED: {failure}"
    except Skipped as cause:
        outcome = f"skipped: {cause}"
    seconds = round(time.monotonic() - start, 1)
    print(f"{name:18}{seconds:6.1f} s  {outcome}", flush=True)
    return {"ok": not problem, "outcome": outcome, "seconds": seconds, "outputs": check.outputs}


if __name__ == "__main__":
    main()
