"""Seeded training scripts for the stand-in GPU, and what each setting would really give."""

import json
import math
import os
import random
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from stand_in_card.allocator import MIB, OutOfMemoryError
from stand_in_card.card import Card
from stand_in_card.network import Network
from stand_in_card.truth import Workload

_HEADROOM, _EPOCHS, _MOST_WORKERS = 0.1, 3, 4 * len(os.sched_getaffinity(0))
_SCRIPT = """\
import torch
from torch.utils.data import DataLoader, TensorDataset, default_collate

from stand_in_card.on_torch import GPU, Work, loaded

BATCH_SIZE = {size}
ACCUMULATION_STEPS = {accumulation}
LEARNING_RATE = 0.002

torch.backends.cudnn.benchmark = True
torch.manual_seed(0)
rows = torch.randn({samples}, 8)
targets = rows @ torch.randn(8, 1) + torch.randn(len(rows), 1)
model = torch.nn.Sequential(Work(**{costs}), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)


def collate(samples):
    return loaded(default_collate(samples), {load_ms})


for epoch in range({epochs}):
    if epoch == {epochs} - 1:
        averaged_weights = GPU.tensor({late_bytes})
{loop}
        loss = torch.nn.functional.mse_loss(model(inputs), wanted) / ACCUMULATION_STEPS
        loss.backward()
        if (index + 1) % ACCUMULATION_STEPS == 0:
            optimizer.step()
            optimizer.zero_grad()
        {last_line}
    with torch.no_grad():
        for _ in range(3):
            model(torch.zeros({validation_factor} * BATCH_SIZE, 8))
"""
_WITH_LOADER = """\
    loader = DataLoader(TensorDataset(rows, targets), batch_size=BATCH_SIZE, collate_fn=collate)
    for index, (inputs, wanted) in enumerate(loader):"""
_SLICED = """\
    for index, start in enumerate(range(0, len(rows), BATCH_SIZE)):
        part = slice(start, start + BATCH_SIZE)
        inputs, wanted = loaded((rows[part], targets[part]), {load_ms})"""


@dataclass(frozen=True)
class Script:
    workload: Workload
    size: int
    accumulation: int = 1
    # What reading one sample takes.
    load_ms: float = 1.0
    has_loader: bool = False
    # Whether it waits for the GPU in each step, as reading the loss does.
    reads_loss: bool = False
    # The late peaks: validation in larger batches, and what the last epoch adds.
    validation_factor: int = 1
    late_mib: int = 1
    run_seconds: float = 45

    @classmethod
    def seeded(cls, seed):
        draw, workload = random.Random(f"script {seed}"), Workload.seeded(seed)
        costs = replace(workload.costs, faults_above=None, fixed_ms=workload.costs.fixed_ms + 15)
        workload = replace(workload, costs=costs, mode="train")
        fitting = 0.7 * workload.budget / MIB / costs.sample_mib
        return cls(
            workload,
            size=2 ** max(1, int(math.log2(fitting / 8))),
            accumulation=draw.choice((1, 4, 8, 16)),
            load_ms=round(costs.sample_ms * draw.uniform(0.2, 1.2), 4),
            has_loader=seed % 3 != 0,
            reads_loss=draw.random() < 0.3,
            validation_factor=draw.choice((1, 2, 4)),
            late_mib=round(workload.budget / MIB * draw.choice((0.01, 0.1, 0.2))),
        )

    def write(self, folder):
        """Returns the environment in which it, and batchfit, find the stand-in."""
        samples = round(self.rate(self.size, "fp32", 0) * self.run_seconds / _EPOCHS) | 1
        loop = (_WITH_LOADER if self.has_loader else _SLICED).format(load_ms=self.load_ms)
        source = _SCRIPT.format(
            **vars(self),
            samples=samples,
            costs=asdict(self.workload.costs),
            epochs=_EPOCHS,
            late_bytes=self.late_mib * MIB,
            loop=loop,
            last_line="GPU.synchronize()" if self.reads_loss else "",
        )
        (project := Path(folder, "project")).mkdir()
        (project / "train.py").write_text(source)
        (card := Path(folder, "card.json")).write_text(json.dumps(asdict(self.workload.hardware)))
        top = Path(__file__).parents[1]
        path = filter(None, (str(top / "on_torch"), str(top), os.environ.get("PYTHONPATH")))
        own = {"STAND_IN_CARD_FILE": card, "BATCHFIT_LOCKS": folder, "BATCHFIT_HOME": folder}
        own |= {"PYTHONPATH": os.pathsep.join(path), "OMP_NUM_THREADS": 1}
        return os.environ | {name: str(value) for name, value in own.items()}

    def tune_and_run(self, folder, *flags):
        """The report, and the rate of the answer's whole run; None if that passed the budget."""
        environment, project = self.write(folder), Path(folder, "project")

        def run(*command, **variables):
            keys = {"cwd": project, "env": environment | variables, "text": True}
            return subprocess.run([sys.executable, *command], capture_output=True, **keys)

        budget = str(self.workload.budget)
        done = run("-m", "batchfit_cli", "tune", "train.py", "--memory", budget, "--json", *flags)
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        if patch := (report["recommendation"] or {}).get("patch"):
            subprocess.run(["git", "apply"], input=patch, cwd=project, text=True, check=True)
        done = run("train.py", STAND_IN_CARD_BUDGET=budget)
        assert not done.returncode or "out of memory" in done.stderr, done.stderr
        return report, None if done.returncode else json.loads(done.stdout)["samples_per_second"]

    def rate(self, size, dtype, workers):
        """Samples a second once the heat has settled."""
        costs, hardware = self.workload.costs, self.workload.hardware
        cold, host = costs.gpu_seconds(size, dtype, hardware.has_bf16), costs.host_seconds(dtype)
        loading = size * self.load_ms / 1000
        in_turn, beside = (0, loading / workers) if workers else (loading, 0)
        gpu = step = cold
        for _ in range(8):
            step = in_turn + max(gpu, host) if self.reads_loss else max(gpu, in_turn + host)
            gpu = cold / (1 - hardware.throttle * min(1, gpu / max(step, beside)))
        return size / max(step, beside)

    def fits(self, size, dtype):
        """For the whole run, with the default headroom. The allocator may empty its cache."""
        card = Card(self.workload.hardware, sleep=lambda seconds: None)
        context = self.workload.hardware.context_mib * MIB
        card.allocator.cap = (1 - _HEADROOM) * self.workload.budget - context
        network = Network(replace(self.workload.costs, search_seconds=0), card, "fp32", True)
        try:
            for epoch in range(2):
                _late = card.tensor(epoch * self.late_mib * MIB)
                for trains in (True, True, True, False, False):
                    network.trains = trains
                    own = (size, dtype) if trains else (self.validation_factor * size, "fp32")
                    network.step(*own)
                    network.update()
        except OutOfMemoryError:
            return False
        return True

    def best(self, answer_size):
        """The fastest setting that keeps the effective batch, or has the size of the answer,
        whose test of learning alone can admit a larger one."""
        whole = self.size * self.accumulation
        sizes = {answer_size, *(n for n in range(self.size, whole + 1) if whole % n == 0)}
        workers = _MOST_WORKERS * self.has_loader
        points = [(n, d, workers) for n in sizes for d in ("fp32", "bf16", "fp16")]
        return max((p for p in points if self.fits(*p[:2])), key=lambda p: self.rate(*p))

    def false_warnings(self, report):
        hardware, size = self.workload.hardware, report["recommendation"]["batch_size"]
        causes = {
            "device_busy": hardware.held_by_others_mib > hardware.total_mib / 10,
            "dtype_slow": not hardware.has_bf16,
            "last_batch_of_one": (report["workload"]["dataset_size"] or 0) % size == 1,
        }
        return [warning for warning in report["warnings"] if not causes.get(warning["code"])]
