"""Precision, workers and options for scripts that have no flag for them."""

import subprocess
import sys

import pytest

import batchfit
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure
from support import SPAWNS_WORKERS

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("written scripts")]

LOOP = """
import random, time
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

{data}

class Net(torch.nn.Sequential):
    def forward(self, x):
        {forward}
        return super().forward(x)

model = Net(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Dropout(), nn.Linear(16, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
loader = DataLoader(Rows(), batch_size=8)
for epoch in range({epochs} if __name__ == "__main__" else 0):
    for x in loader:
        optimizer.zero_grad()
        out = model(x)
        loss = (out - 1).square().mean()
        loss.backward()
        optimizer.step()
    {after}
"""
ROWS = """
class Rows(Dataset):
    def __init__(self):
        {}
    def __len__(self):
        return {rows}
    def __getitem__(self, index):
        {}
        return torch.randn(2, 4, 4)
"""


def loop(init="pass", read="pass", forward="pass", after="pass", rows=800, epochs=3, data=None):
    data = data or ROWS.format(init, read, rows=rows)
    return LOOP.format(data=data, forward=forward, after=after, epochs=epochs)


def prepared(bench, project, **keys):
    """Its trials are real starts, and its loader gets options as in a search for speed."""
    bench.load()
    bench.seeks_speed = True
    return bench.adapted(project.spec("", **keys))


def added(bench, point):
    patch = bench.script.patch(point, 1, None) or ""
    return [line[1:].strip() for line in patch.split("\n")[2:] if line[:1] == "+"]


def test_a_plain_loop_gets_each_dtype_and_option_and_computes_the_same(written):
    project, keys = (
        written(loop()),
        {"dtypes": "bf16 fp16", "options": "channels_last fused_optimizer"},
    )
    with project.bench("", **keys) as bench:
        assert prepared(bench, project, **keys).dtypes == ["bf16", "fp16"]
        options = (("channels_last", True), ("fused_optimizer", True))
        for point in (Point(8, "bf16"), Point(8, "fp16", options)):
            bench.warm_up(point, 1, "search")
            block = bench.run(2)
            assert block.samples == 8 * block.steps >= 16
            bench.check(point, 8)
        assert added(bench, point) == [
            "model.to(memory_format=torch.channels_last)",
            "optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)",
            'scaler = torch.amp.GradScaler("cpu")',
            'with torch.autocast("cpu", dtype=torch.float16):',
            "out = model(x)",
            "loss = (out - 1).square().mean()",
            "scaler.scale(loss).backward()",
            "scaler.step(optimizer)",
            "scaler.update()",
        ]


def test_a_dtype_that_computes_something_else_or_fails_later_is_ruled_out(written):
    wrong = "x = x + 3 * ((x @ x).dtype != x.dtype)"
    project = written(loop(forward=wrong, after="out.detach().numpy()"))
    with project.bench("") as bench:
        assert prepared(bench, project).dtypes == ["as-is", "bf16"]
        with pytest.raises(Failure, match="bf16 differs from fp32"):
            bench.check(Point(8, "bf16"), 8)
        bench.run_to_end(Point(8, "as-is"), 1, None, 60)
        with pytest.raises(Failure, match=r"BFloat16.*did not without this change"):
            bench.run_to_end(Point(8, "bf16"), 1, None, 60)
    with project.bench("", dtypes="as-is") as bench:
        assert prepared(bench, project, dtypes="as-is").dtypes == ["as-is"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"read": "random.random(), np.random.rand()"}, None),
        (
            {"init": "self.own = np.random.default_rng(0)", "read": "self.own.random()"},
            "dataset.own",
        ),
        ({"init": "self.seen = {}", "read": "self.seen[index] = 1"}, "dataset.seen changes"),
        (
            {"init": "self.file = open(__file__, 'rb')", "read": "self.file.seek(index)"},
            "open file",
        ),
        ({"init": "self.y = np.zeros(9)", "forward": "loader.dataset.y[3] += 1"}, "dataset.y"),
        (
            {
                "init": "self.epoch = 0",
                "after": "loader.dataset.epoch += 1",
                "rows": 64,
                "epochs": 99,
            },
            None,
        ),
        (
            {
                "data": "class Rows(IterableDataset):\n"
                "    __iter__ = lambda _: iter(torch.ones(999, 2, 4, 4))"
            },
            "IterableDataset",
        ),
    ],
    ids=["global random", "own random", "cache", "file", "labels", "between epochs", "stream"],
)
def test_workers_are_tried_only_where_they_keep_the_data(written, keys, cause):
    project = written(loop(**keys))
    with project.bench("") as bench:
        assert ("workers" in prepared(bench, project).options) == (cause is None)
        assert cause is None or cause in bench.why_no_workers()


def test_workers_go_to_the_loader_that_feeds_the_steps(written):
    loaders = "rows = Rows()\nheld_out = DataLoader(rows, 4)\nloader = DataLoader(rows,"
    project = written(loop().replace("loader = DataLoader(Rows(),", loaders))
    with project.bench("") as bench:
        prepared(bench, project)
        assert added(bench, Point(8, "as-is", (("workers", 1),))) == [
            "loader = DataLoader(rows, batch_size=8, num_workers=1)"
        ]


def test_precision_is_searched_where_the_own_size_does_not_fit(written):
    project = written(loop(forward="torch.empty(2**50 * (len(x) > 4))"))
    with project.bench("") as bench:
        spec = prepared(bench, project)
        assert (spec.dtypes, "workers" in spec.options) == (["as-is", "bf16"], True)


@pytest.mark.skipif(SPAWNS_WORKERS, reason="starting them takes longer than this script's epoch")
def test_a_script_that_waits_for_its_loader_gets_a_patch_that_runs(written):
    project = written(loop(read="time.sleep(0.004)", rows=1200, epochs=2))
    limits = {"min_batch_size": 8, "max_batch_size": 8}
    best = batchfit.tune(project.spec("", dtypes="as-is", limits=limits)).recommendation
    workers = best.options["workers"]
    assert (best.verdict, best.bottleneck, best.same_result.basis) == (
        "use",
        "input",
        "same_updates",
    )
    assert ("workers", 0, workers) in [(c.setting, c.before, c.after) for c in best.changes]
    assert (best.loader.workers, best.step.data_wait_ms > best.step.compute_ms) == (workers, True)
    subprocess.run(["git", "apply"], input=best.patch.encode(), cwd=project.root, check=True)
    assert f"batch_size=8, num_workers={workers}" in (project.root / "train.py").read_text()
    subprocess.run([sys.executable, "train.py"], cwd=project.root, check=True)


_HEAD = """
import torch
data = torch.utils.data.TensorDataset(torch.randn(999, 4))
"""
_LIBRARIES = {
    "accelerate": """
from accelerate import Accelerator
accelerator = Accelerator()
model = torch.nn.Linear(4, 1)
loader = torch.utils.data.DataLoader(data, 8)
model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters()), loader)
for (x,) in loader if __name__ == "__main__" else ():
    accelerator.backward(model(x).square().mean())
    optimizer.step()
""",
    "lightning": """
import lightning as L
class Net(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
    def training_step(self, batch):
        return self.layer(batch[0]).square().mean()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())
trainer = L.Trainer(
    max_epochs=2,  # enough
    logger=False
)
if __name__ == "__main__":
    trainer.fit(Net(), torch.utils.data.DataLoader(data, batch_size=8))
""",
    "transformers": """
from transformers import Trainer, TrainingArguments
class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}
if __name__ == "__main__":
    Trainer(Net(4, 1), TrainingArguments("out"), train_dataset=[{"x": x} for (x,) in data]).train()
""",
}


@pytest.mark.parametrize(
    ("library", "expected"),
    [
        (
            "accelerate",
            [
                'accelerator = Accelerator(mixed_precision="bf16")',
                "loader = torch.utils.data.DataLoader(data, 16, num_workers=1)",
            ],
        ),
        (
            "lightning",
            [
                "logger=False,",
                'precision="bf16-mixed",',
                "trainer.fit(Net(), "
                "torch.utils.data.DataLoader(data, batch_size=16, num_workers=1))",
            ],
        ),
        (
            "transformers",
            [
                'Trainer(Net(4, 1), TrainingArguments("out", per_device_train_batch_size=16, '
                'bf16=True, use_cpu=True, dataloader_num_workers=1), train_dataset=[{"x": x} '
                "for (x,) in data]).train()"
            ],
        ),
    ],
)
def test_a_library_gets_its_own_arguments(written, library, expected):
    project = written(
        {f"with_{library}.py": _HEAD + _LIBRARIES[library]}, library, f"with_{library}.py"
    )
    with project.bench("") as bench:
        prepared(bench, project)
        bench.warm_up(point := Point(16, "bf16", (("workers", 1),)), 1, "search")
        assert added(bench, point) == expected
        bench.check(point, 16)
