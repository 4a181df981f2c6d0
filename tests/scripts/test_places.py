"""Settings are found where a program keeps them, and proven by real starts."""

import json

import pytest

from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("written scripts")]

TRAINING = """
import torch
from torch.utils.data import DataLoader

def train(size, rate=0.01, width=8, every=1):
    data = torch.randn(4096, width)
    model = torch.nn.Linear(width, 1)
    optimizer = torch.optim.SGD(model.parameters(), rate)
    for _ in range(50):
        for number, x in enumerate(DataLoader(data, size), 1):
            model(x).square().mean().backward()
            if number % every == 0:
                optimizer.step()
                optimizer.zero_grad()
"""


def answer(project, argv="", rate=None, accumulation=1, **keys):
    """The changed lines and the command's arguments, at a batch size of 48."""
    with project.bench(argv, **keys) as bench:
        bench.keeps_result = bench.varies_rate = bool(rate)
        own = bench.load().batch_size
        bench.warm_up(point := Point(48, "as-is"), accumulation, "search")
        assert bench.run(2).samples % 48 == 0
        patch = bench.script.patch(point, accumulation, rate) or ""
        added = [line[1:].strip() for line in patch.split("\n")[2:] if line[:1] == "+"]
        return own, added, " ".join(bench.script.as_it_trains(point, accumulation, rate).argv)


@pytest.mark.parametrize(
    ("script", "files", "added"),
    [
        ("N = 32  # rows\nWIDTH = 32\ntrain(N, width=WIDTH)", {}, "N = 48  # rows"),
        ("BATCH = 32\nBATCH = 2**5\nEVAL_BATCH = 32\ntrain(BATCH)", {}, "BATCH = 48"),
        ("train(32, width=32)", {}, "train(48, width=32)"),
        (
            "import os\ntrain(int(os.environ.get('ROWS_IN_A_BATCH', '32')))",
            {},
            "train(int(os.environ.get('ROWS_IN_A_BATCH', '48')))",
        ),
        (
            "from conf import Config\ntrain(Config().batch_size)",
            {
                "conf.py": "import dataclasses\n@dataclasses.dataclass\nclass Config:\n"
                "\tbatch_size: int = 32\n"
            },
            "batch_size: int = 48",
        ),
        (
            "import yaml\nc = dict(batch_size=32) | yaml.safe_load(open('c.yaml'))['fit']\n"
            "train(c['batch_size'])",
            {"c.yaml": "test: {batch_size: 32}\r\nfit:\r\n  batch_size: 32 # ours\r\n"},
            "batch_size: 48 # ours",
        ),
        (
            "import tomllib\ntrain(**tomllib.load(open('c.toml', 'rb'))['fit'])",
            {"c.toml": "[fit]\nwidth = 32\nsize = 32\n"},
            "size = 48",
        ),
        (
            "import argparse, json\np = argparse.ArgumentParser()\n"
            "p.add_argument('--batch-size', type=int, default=32)\n"
            "train((vars(p.parse_args()) | json.load(open('c.json')))['batch_size'])",
            {"c.json": '{"batch_size": 32}'},
            '{"batch_size": 48}',
        ),
    ],
    ids=[
        "constant",
        "set twice",
        "literal",
        "variable",
        "dataclass",
        "yaml",
        "toml",
        "overridden flag",
    ],
)
def test_only_the_place_that_sets_the_size_is_patched(written, script, files, added):
    project = written(
        {"train.py": f"from steps import train\n{script}\n", "steps.py": TRAINING, **files}
    )
    before = {file: file.read_bytes() for file in project.root.iterdir()}
    assert answer(project) == (32, [added], "")
    assert {file: file.read_bytes() for file in project.root.iterdir()} == before


@pytest.mark.parametrize(
    ("script", "argv", "expected"),
    [
        ("import sys\ntrain(int(sys.argv[1][5:]))", "--bs=32", "--bs=48"),
        ("import sys\ntrain(int(sys.argv[2]), width=int(sys.argv[1]))", "32 32", "32 48"),
        ("import fire\nfire.Fire(lambda batch_size=32: train(batch_size))", "", "--batch-size 48"),
        ("import fire\nfire.Fire(lambda batch_size, w=8: train(batch_size, width=w))", "32", "48"),
        (
            "import tyro\ndef main(batch_size: int = 32): train(batch_size)\ntyro.cli(main)",
            "",
            "--batch-size 48",
        ),
        (
            "import jsonargparse\ndef main(batch_size: int = 32): train(batch_size)\n"
            "jsonargparse.auto_cli(main)",
            "",
            "--batch_size 48",
        ),
        (
            "import hydra\n@hydra.main('.', 'c', '1.3')\n"
            "def main(c): train(c.data.batch_size)\nmain()",
            "seed=2 --config-name c",
            "seed=2 data.batch_size=48 --config-name c",
        ),
    ],
    ids=["typed", "positional", "fire", "fire by position", "tyro", "jsonargparse", "hydra"],
)
def test_a_flag_is_used_wherever_there_is_one(written, script, argv, expected):
    files = {"steps.py": TRAINING, "c.yaml": "seed: 1\nbs: 32\ndata:\n  batch_size: 32\n"}
    project = written({"train.py": f"from steps import train\n{script}\n", **files})
    assert answer(project, argv) == (32, [], expected)


def test_the_rate_and_accumulation_are_found_by_their_effect(written):
    script = """
        from steps import train
        LR, DECAY = 1e-2, 0.01
        WARM_LR = 0.01
        ACCUMULATE = 3
        train(32, LR, every=ACCUMULATE)
    """
    added = answer(written({"train.py": script, "steps.py": TRAINING}), rate=0.02, accumulation=2)[
        1
    ]
    assert added == ["LR, DECAY = 2e-2, 0.01", "ACCUMULATE = 2", "train(48, LR, every=ACCUMULATE)"]


def test_a_constant_that_is_also_a_width_is_replaced_where_it_is_the_batch(written):
    script = """
        import torch
        N = 32
        model = torch.nn.Linear(N, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for x in torch.utils.data.DataLoader(torch.randn(9999, N), batch_size=N):
            model(x).mean().backward()
            optimizer.step()
    """
    (added,) = answer(written(script))[1]
    assert added.endswith("(torch.randn(9999, N), batch_size=48):")


def test_two_places_are_listed_as_lines_that_settle_it(written):
    project = written("""
        import torch
        from torch.utils.data import DataLoader
        labeled = DataLoader(torch.randn(9999, 4), batch_size=32)
        others = DataLoader(torch.randn(9999, 4), batch_size=32)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for x, y in zip(labeled, others):
            (model(x).mean() + model(y).mean()).backward()
            optimizer.step()
    """)
    settings = {"model.settings.batch_size": "train.py:others.DataLoader.batch_size"}
    with pytest.raises(Failure, match="2 places set the batch size") as caught:
        answer(project)
    assert f"--set {'='.join(*settings.items())}" in caught.value.message
    assert answer(project, **settings)[1] == [
        "others = DataLoader(torch.randn(9999, 4), batch_size=48)"
    ]


def test_a_size_that_cannot_be_changed_alone_is_refused_with_the_cause(written):
    project = written("""
        import torch
        model = torch.nn.Linear(4, 1)
        for x in torch.utils.data.DataLoader(torch.randn(9999, 4), batch_size=32):
            (model(x) - torch.ones(32, 1)).mean().backward()
    """)
    with pytest.raises(Failure, match=r"train.py:3 cannot be changed alone .*must match"):
        answer(project)


def test_a_settings_file_of_another_suffix_counts_where_the_command_names_it(written):
    script = """
        import sys
        from steps import train
        settings = dict(line.split("=") for line in open(sys.argv[1]))
        train(int(settings["batch_size"]) // int(settings["subdivisions"]))
    """
    files = {"train.py": script, "steps.py": TRAINING, "my.data": "batch_size=32\nsubdivisions=1"}
    assert answer(written(files), "my.data")[:2] == (32, ["batch_size=48"])


def test_a_model_that_takes_numpy_arrays_has_its_samples_counted(written):
    project = written("""
        import numpy, torch
        BATCH_SIZE = 32
        class Model(torch.nn.Linear):
            def forward(self, rows):
                return super().forward(torch.tensor(rows))
        model = Model(4, 1)
        for step in range(20_000):
            model(numpy.ones((BATCH_SIZE, 4), "float32")).mean().backward()
    """)
    assert answer(project)[:2] == (32, ["BATCH_SIZE = 48"])


def test_training_on_all_of_the_data_at_once_is_refused_as_that(written):
    project = written("""
        import torch
        model, nodes = torch.nn.Linear(4, 1), torch.ones(len("graph" * 99), 4)
        for epoch in range(200):
            model(nodes).mean().backward()
    """)
    with pytest.raises(Failure, match=r"shape \[495, 4\].* all of its data at once"):
        answer(project)


def test_a_file_that_a_link_puts_outside_the_root_is_never_patched(written, tmp_path):
    script = "import json\nfrom steps import train\ntrain(json.load(open('c.json'))['batch_size'])"
    project = written({"train.py": script, "steps.py": TRAINING})
    (tmp_path / "c.json").write_text('{"batch_size": 32}')
    (project.root / "c.json").symlink_to(tmp_path / "c.json")
    with pytest.raises(Failure, match=r"c\.json cannot be changed: it lies outside"):
        answer(project)


def test_counts_of_steps_in_the_code_follow_the_batch(written):
    project = written("""
        import torch
        batch_size = 16
        max_iters, warmup_iters = 6000, 300
        eval_interval = 600
        log_interval = 600
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(max_iters):
            optimizer.param_groups[0]["lr"] = 0.01 * min(1, step / warmup_iters)
            model(torch.randn(batch_size, 4)).square().mean().backward()
            optimizer.step()
            if step % eval_interval == 0 or step % log_interval == 0:
                print(step)
    """)
    with project.bench("") as bench:
        bench.load()
        runs = [bench.run_to_end(Point(size, "as-is"), 1, None, 60).whole_run for size in (16, 48)]
        patch = bench.script.patch(Point(48, "as-is"), 1, None)
    assert "+batch_size = 48\n+max_iters, warmup_iters = 2000, 100\n+eval_interval = 200\n" in patch
    assert [run.total_samples for run in runs] == [pytest.approx(96_000, rel=0.01)] * 2


def test_a_notebook_runs_from_its_cells_and_installs_nothing(written, tmp_path):
    marker = tmp_path / "ran"
    cells = [
        f"!pip install nothing && touch {marker}\n%matplotlib inline\nfiles = !ls\n"
        "%pip install it's",
        "import subprocess, sys\n"
        "subprocess.run([sys.executable, '-m', 'pip', 'install', '/none'], check=True)",
        f"%%bash\ntouch {marker}",
        "from __future__ import annotations\n%cd /content/missing\nrows = 3\n%env ROWS={rows}",
        "import os\nassert os.environ['ROWS'] == '3'",
        "%%writefile steps.py" + TRAINING,
        "%%time\nfrom steps import train\nrest = (7\n% 4)\n%time train(size=32, width=rest)",
    ]
    code = [{"cell_type": "code", "outputs": [], "source": c.splitlines(True)} for c in cells]
    text = json.dumps(
        {"cells": [{"cell_type": "markdown", "source": ["size=32"]}, *code]}, indent=1
    )
    project = written(text, script="train.ipynb")
    assert answer(project) == (32, ['"%time train(size=48, width=rest)"'], "")
    assert (marker.exists(), [file.name for file in project.root.iterdir()]) == (
        False,
        ["train.ipynb"],
    )
