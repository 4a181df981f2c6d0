"""Do jobs with little time end confirmed? Ten catalogue models, on a quiet and a busy machine.

confirming.py [--seconds N ...] [--neighbours N ...]
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import subprocess
import sys

import batchfit
from harness import verdict

_SMALL = {"inputs": [{"shape": [3, 48, 48]}]}
_SHORT = {"sequence_length": 16}
MODELS = {
    "torchvision:mobilenet_v3_small": {"dataset": _SMALL},
    "torchvision:resnet18": {"dataset": _SMALL},
    "torchvision:squeezenet1_1": {"dataset": _SMALL},
    "torchvision:shufflenet_v2_x0_5": {"dataset": _SMALL},
    "torchvision:efficientnet_b0": {"dataset": _SMALL, "mode": "infer"},
    "timm:resnet10t": {"dataset": _SMALL, "mode": "infer"},
    "timm:regnetx_002": {"dataset": _SMALL},
    "hf:sentence-transformers/all-MiniLM-L6-v2": {"dataset": _SHORT, "mode": "infer"},
    "hf:distilbert/distilgpt2": {"dataset": _SHORT, "mode": "infer"},
    "keras:MobileNetV3Small": {"dataset": {"inputs": [{"shape": [48, 48, 3]}]}, "mode": "infer"},
}


def run(model: str, seconds: int) -> bool | None:
    """Whether it ended confirmed; None if three steps of the baseline take over a tenth of the
    limit. A job that never timed the baseline counts."""
    report = batchfit.tune(model, device="cpu", limits={"time": seconds}, **MODELS[model])
    best = report.recommendation
    step = best and best.baseline and best.baseline.batch_size / best.baseline.samples_per_second
    is_confirmed = bool(best and best.confirmed)
    outcome = best.reason if best else report.error.message
    print(
        f"{model}, {seconds} s: {report.elapsed_seconds:.0f} s, {is_confirmed=}: {outcome}",
        flush=True,
    )
    return None if step and 3 * step > seconds / 10 else is_confirmed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, nargs="+", default=[60, 180])
    parser.add_argument("--neighbours", type=int, nargs="+", default=[0, 1])
    args, results = parser.parse_args(), []
    for neighbours, seconds in itertools.product(args.neighbours, args.seconds):
        with contextlib.ExitStack() as stack:
            for _ in range(neighbours):
                spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                stack.callback(stack.enter_context(spinner).kill)
            found = [ended for model in MODELS if (ended := run(model, seconds)) is not None]
        print(f"{neighbours} busy, {seconds} s: {sum(found)} of {len(found)} confirmed", flush=True)
        results += found
    share = sum(results) / len(results)
    verdict({f"at least 95% of {len(results)} end confirmed: {share:.1%}": share >= 0.95})


if __name__ == "__main__":
    main()
