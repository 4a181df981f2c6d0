"""batchfit beside Lightning's and accelerate's batch size finders, on this machine's CPU."""

from __future__ import annotations

import json
import statistics
import sys

from harness import in_new_process, tune, verdict

MODELS = ("mlp", "cnn", "resnet18", "transformer")
SPARE = 2 * 2**30
PEERS = {
    "Lightning, power": ("lightning", "power"),
    "Lightning, binsearch": ("lightning", "binsearch"),
    "accelerate": ("accelerate",),
}


def compare(name: str) -> dict[str, tuple[int, str, float, float]]:
    """For each tool: its batch size and dtype, their share of the best, and its wall time."""
    resting, _ = in_new_process("plain.py", "resting", name)
    report, seconds = tune(name, limits={"memory": resting + SPARE})
    best = report["recommendation"]
    answers = {"batchfit": ((best["batch_size"], best["dtype"]), seconds)}
    for tool, (job, *mode) in PEERS.items():
        try:
            result, seconds = in_new_process("plain.py", job, name, SPARE, *mode)
        except RuntimeError as error:
            print(f"{name}: {tool} gave no answer: {str(error).strip().splitlines()[-1]}")
            continue
        answers[tool] = ((result["batch_size"], "fp32"), seconds)
    largest = answers["Lightning, power"][0][0]
    ladder = [(2**power, "fp32") for power in range(3, largest.bit_length())]
    points = sorted({*ladder, *(point for point, _ in answers.values())})
    rates, _ = in_new_process("plain.py", "sweep", name, json.dumps(points))
    shares = {point: rate / max(rates) for point, rate in zip(points, rates, strict=True)}
    print(
        f"{name} sweep:", ", ".join(f"{size}: {share:.0%}" for (size, _), share in shares.items())
    )
    return {tool: (*point, shares[point], seconds) for tool, (point, seconds) in answers.items()}


def main() -> None:
    results = {}
    for name in sys.argv[1:] or MODELS:
        results[name] = compare(name)
        for tool, (size, dtype, share, seconds) in results[name].items():
            print(
                f"  {tool:22}{size:6} {dtype:5}{share:6.0%} of the best in{seconds:6.1f} s",
                flush=True,
            )
    means = {}
    for tool in ("batchfit", *PEERS):
        rows = [result[tool][2:] for result in results.values() if tool in result]
        means[tool] = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
        print(f"geometric mean, {tool:22}{means[tool][0]:7.1%}{means[tool][1]:7.1f} s")
    share, ratio = means["batchfit"][0], means["batchfit"][1] / means["Lightning, power"][1]
    verdict(
        {
            f"at least 95% of the sweep's best: {share:.1%}": share >= 0.95,
            f"no more wall time than Lightning's power mode: {ratio:.2f}x": ratio <= 1,
        }
    )


if __name__ == "__main__":
    main()
