"""Does the race's answer still learn soonest when training goes on five times as long?

A plain loop trains the answer, the baseline, the throughput answer and every cell of a grid, each
over three seeds, and judges them on samples that batchfit never saw. Its clock is the process's own
processor time on one thread, which other work on the machine disturbs least.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import optimize, stats
from torch.utils.data import DataLoader

import harness
import learning_tasks

_SEEDS, _LONGER, _CHECKS = (101, 102, 103), 5, 10
# As in the race: a tenth of its length.
_WARM_UP = 0.1 / _LONGER


class Setting(NamedTuple):
    batch_size: int
    learning_rate: float

    def __str__(self) -> str:
        return f"{self.batch_size} at {self.learning_rate:.2g}"


class Task(NamedTuple):
    """The grid's rates are the baseline's, scaled by the optimizer's rule, times `factors`."""

    optimizer: str
    baseline: Setting
    sizes: tuple[int, ...]
    factors: tuple[float, ...]
    # The job's `limits.time`.
    seconds: float = 45

    def grid(self) -> list[Setting]:
        size, rate = self.baseline
        power = 1 if self.optimizer == "sgd" else 0.5
        cells = itertools.product(self.sizes, self.factors)
        return [Setting(n, rate * factor * (n / size) ** power) for n, factor in cells]


TASKS = {
    "cnn": Task("sgd", Setting(32, 0.01), (16, 32, 64, 128, 256), (0.5, 1, 2, 4, 8)),
    "language": Task("adamw", Setting(32, 1e-3), (8, 16, 32, 64, 128), (1, 4, 8, 16, 32)),
    "fine-tuning": Task("adamw", Setting(8, 5e-5), (8, 16, 32, 64, 128), (1, 4, 8, 16, 32), 70),
}


class Trained(NamedTuple):
    """Each seed's test loss at the same moments, and the processor time that all of it took."""

    seconds: np.ndarray
    losses: np.ndarray
    cost: float

    @property
    def mean(self) -> np.ndarray:
        return falling(self.losses.mean(axis=0))

    def time_to(self, target: float, losses: np.ndarray | None = None) -> float:
        """Infinite if it was not reached."""
        losses = self.mean if losses is None else falling(losses)
        if not (reached := np.flatnonzero(losses <= target)).size:
            return math.inf
        last = max(1, reached[0])
        return float(np.interp(target, losses[[last, last - 1]], self.seconds[[last, last - 1]]))


def falling(losses: np.ndarray) -> np.ndarray:
    """The nearest curve that never rises, so that a lucky check does not count as progress."""
    return optimize.isotonic_regression(np.minimum(losses, 1e3), increasing=False).x


def train(name: str, folder: str, setting: Setting, seconds: float) -> Trained:
    moments = np.linspace(0, seconds, _CHECKS + 1)
    data, test = (learning_tasks.samples(name, folder, part) for part in ("train", "test"))
    start = time.process_time()
    losses = [_one_seed(name, data, test.tensors, setting, moments, seed) for seed in _SEEDS]
    return Trained(moments, np.array(losses), time.process_time() - start)


def _one_seed(
    name: str, data: Any, test: Any, setting: Setting, moments: np.ndarray, seed: int
) -> np.ndarray:
    torch.manual_seed(seed)
    model = learning_tasks.model(name)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    is_sgd = TASKS[name].optimizer == "sgd"
    optimizer = torch.optim.SGD(weights, momentum=0.9) if is_sgd else torch.optim.AdamW(weights)
    loader = DataLoader(data, min(setting.batch_size, len(data)), shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    spent, times, losses = 0.0, [], []
    for moment in moments:
        start = time.process_time() - spent
        while spent < moment:
            share = min(1, max(spent, 1e-3) / (_WARM_UP * moments[-1]))
            optimizer.param_groups[0]["lr"] = share * setting.learning_rate
            optimizer.zero_grad()
            learning_tasks.loss(model, next(batches)).backward()
            optimizer.step()
            spent = time.process_time() - start
        with torch.no_grad():
            found = float(learning_tasks.loss(model.eval(), test))
        model.train()
        if not math.isfinite(found):
            break
        times.append(spent)
        losses.append(found)
    return np.interp(moments, times, losses, right=math.inf)


def tune(name: str, folder: str, objective: str, seconds: float) -> tuple[dict[str, Any], float]:
    task = TASKS[name]
    size = task.baseline.batch_size
    return harness.tune(
        name,
        model={"source": "python:learning_tasks.py:model", "args": {"task": name}},
        dataset={
            "source": "python:learning_tasks.py:samples",
            "args": {"task": name, "folder": folder},
        },
        loss="python:learning_tasks.py:loss",
        optimizer=task.optimizer,
        dtypes=["fp32"],
        objective=objective,
        baseline=task.baseline._asdict() if objective == "learning" else {"batch_size": size},
        limits={"time": seconds},
    )


def is_slower(ours: Trained, theirs: Trained) -> bool:
    """Beyond the noise of the seeds, to a loss that every seed of both reached."""
    target = max(falling(losses)[-1] for side in (ours, theirs) for losses in side.losses)
    logs = [np.log([side.time_to(target, own) for own in side.losses]) for side in (ours, theirs)]
    return ours is not theirs and stats.ttest_ind(*logs, alternative="greater").pvalue < 0.025


def measure(name: str, folder: str, seconds: float) -> dict[str, Any]:
    task = TASKS[name]
    learning_tasks.prepare(name, folder)
    report, cost = tune(name, folder, "learning", seconds)
    best = report["recommendation"]
    print(f"\n{name}: {best['reason']}", flush=True)
    for warning in report["warnings"]:
        print(f"  {warning['code']}: {warning['message']}", flush=True)
    fastest = tune(name, folder, "throughput", seconds / 2)[0]["recommendation"]["batch_size"]
    rate, length = task.baseline.learning_rate, _LONGER * best["learning"]["race_seconds"]
    rows = {
        "answer": Setting(best["batch_size"], best["learning_rate"] or rate),
        "baseline": task.baseline,
        "throughput": Setting(fastest, rate),
    }
    settings = dict.fromkeys([*rows.values(), *task.grid()])
    trained = {setting: train(name, folder, setting, length) for setting in settings}
    answer = trained[rows["answer"]]
    target = answer.mean.min()
    # Of two that never reach the target, the better is the one that comes nearer.
    rows["grid's best"] = min(
        task.grid(), key=lambda cell: (trained[cell].time_to(target), trained[cell].mean.min())
    )
    times = {label: trained[setting].time_to(target) for label, setting in rows.items()}
    print(f"  seconds to a test loss of {target:.3f}, the answer's lowest in {length:.1f} s")
    for label, setting in rows.items():
        shown = f"{times[label]:.2f}" if times[label] < math.inf else "not reached"
        print(f"  {label:12}{setting!s:18}{shown:13}lowest {trained[setting].mean.min():.3f}")
    grid_cost = sum(trained[cell].cost for cell in task.grid())
    print(f"  the job took {cost:.0f} s, and the grid {grid_cost:.0f} s", flush=True)
    return {
        "ratio": times["answer"] / min(length, times["grid's best"]),
        "is_slower": bool(is_slower(answer, trained[task.baseline])),
        "cost_share": cost / grid_cost,
        "report": report,
        "curves": [[*setting, own.losses.tolist()] for setting, own in trained.items()],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--time", type=float, help="each job's limits.time")
    parser.add_argument("--output", type=Path, help="a JSON file for the reports and curves")
    arguments = parser.parse_args()
    if "cnn" in arguments.tasks and not learning_tasks.FASHION.is_dir():
        parser.error("Fashion-MNIST is missing; apt-get install dataset-fashion-mnist")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.tasks:
            results[name] = measure(name, folder, arguments.time or TASKS[name].seconds)
            if arguments.output:
                arguments.output.write_text(json.dumps(results))
    ratio = statistics.geometric_mean(own["ratio"] for own in results.values())
    share = max(own["cost_share"] for own in results.values())
    print()
    harness.verdict(
        {
            "never slower than the baseline": not any(r["is_slower"] for r in results.values()),
            f"within 1.3x of the grid's best time: {ratio:.2f}x": ratio <= 1.3,
            f"at most a fifth of the grid's cost: {share:.2f}": share <= 0.2,
        }
    )


if __name__ == "__main__":
    main()
