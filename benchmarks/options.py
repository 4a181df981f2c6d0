"""`options: auto` on real models, against the full grid of options and sizes in plain loops."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time

from harness import in_new_process, tune, verdict

# Each model's largest size, and whether it has convolutions.
_MODELS = {
    "mlp": (1024, False),
    "cnn": (128, True),
    "transformer": (64, False),
    "resnet18": (64, True),
}
_SIZES, _FINALISTS, _ROUNDS = 5, 3, 9
_CORES = len(os.sched_getaffinity(0))
_Point = tuple[int, dict[str, int]]


def rates(name: str, points: list[_Point], rounds: int) -> list[float]:
    """Each point's median rate in rounds that alternate. Knows nothing of batchfit."""
    import torch

    from workloads import PlainLoop

    loops, found = [PlainLoop(name) for _ in points], [[] for _ in points]
    for loop, (_, on) in zip(loops, points, strict=True):
        if on.get("channels_last"):
            loop.model.to(memory_format=torch.channels_last)
        if on.get("fused_optimizer"):
            loop.optimizer = torch.optim.AdamW(loop.model.parameters(), lr=1e-6, fused=True)
        if on.get("compile"):
            loop.model = torch.compile(loop.model, dynamic=False)
    for _ in range(rounds):
        for loop, (size, on), own in zip(loops, points, found, strict=True):
            torch.set_num_threads(on.get("threads", _CORES))
            own.append(loop.rate(size, "fp32", seconds=1))
    return [statistics.median(own) for own in found]


def snippet_rate(name: str, size: int, code: str) -> float:
    """Runs the snippet as it is, for up to 8 s, on one batch: making batches is not in the rate."""
    from workloads import PlainLoop, make_batch

    loop, batch, starts = PlainLoop(name), make_batch(size, name), []

    def timed_batch(*_: object, **__: object) -> object:
        starts.append(time.perf_counter())
        if len(starts) > 5 and starts[-1] - starts[2] > 8:
            raise TimeoutError
        return batch

    with contextlib.suppress(TimeoutError):
        exec(code, {"model": loop.model, "optimizer": loop.optimizer, "make_batch": timed_batch})
    return size * (len(starts) - 3) / (starts[-1] - starts[2])


def grid(name: str) -> list[_Point]:
    """Without checkpointing: memory is no limit here, so it could only add to the grid's time."""
    largest, has_convolutions = _MODELS[name]
    switches = {"fused_optimizer": 1, "compile": 1}
    switches |= {"channels_last": 1} if has_convolutions else {}
    switches |= {"threads": _CORES // 2} if _CORES > 1 else {}
    return [
        (largest >> halvings, dict(on))
        for count in range(len(switches) + 1)
        for on in itertools.combinations(switches.items(), count)
        for halvings in range(_SIZES)
    ]


def _call(function: str, *args: object) -> tuple[object, float]:
    return in_new_process("options.py", "--call", function, json.dumps(args))


def compare(name: str) -> dict[str, float]:
    import batchfit

    # Each side begins with an empty compiler cache.
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        limits = {"max_batch_size": _MODELS[name][0]}
        report, seconds = tune(name, options="auto", dtypes=["fp32"], limits=limits)
        best = report["recommendation"]
        code = batchfit.Report.model_validate(report).snippet("torch")
        pasted, _ = _call("snippet_rate", name, best["batch_size"], code)
    print(f"{name}, {seconds:.0f} s: {best['reason']}", flush=True)
    with tempfile.TemporaryDirectory() as os.environ["TORCHINDUCTOR_CACHE_DIR"]:
        swept = [(*_call("rates", name, [point], 1), point) for point in grid(name)]
        # The highest of many single readings is a lucky one, so the best few run again.
        finalists = [point for *_, point in sorted(swept, key=lambda row: row[0])[-_FINALISTS:]]
        points = [(best["batch_size"], best["options"]), *finalists]
        again, _ = _call("rates", name, points, _ROUNDS)
    whole = sum(row[1] for row in swept)
    found = {
        "share": again[0] / max(again),
        "time": seconds / whole,
        "snippet": pasted / best["samples_per_second"],
    }
    print(f"    {len(swept)} points in {whole:.0f} s; the best: {points[again.index(max(again))]}")
    print("    " + ", ".join(f"{key} {value:.3f}" for key, value in found.items()), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(_MODELS))
    parser.add_argument("--call", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.call:
        print(json.dumps(globals()[args.call[0]](*json.loads(args.call[1]))))
        sys.exit()
    results = [compare(name) for name in args.models]
    share, spent = min(r["share"] for r in results), max(r["time"] for r in results)
    error = max(abs(r["snippet"] - 1) for r in results)
    verdict(
        {
            f"95% of the grid's best: at least {share:.1%}": share >= 0.95,
            f"a quarter of the grid's time: at most {spent:.1%}": spent <= 0.25,
            f"the snippet within 10% of the answer's rate: at most {error:.1%} off": error <= 0.1,
        }
    )


if __name__ == "__main__":
    main()
