"""A script is explored inside one start, and real starts have the last word."""

import contextlib
import re
import socket

import pytest

import batchfit
from batchfit._search.bench import Point
from batchfit._tuning import device_run

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("written scripts")]

SCRIPT = """
import socket, time
import torch
socket.socket(type=socket.SOCK_DGRAM).sendto(b".", ("127.0.0.1", {port}))
time.sleep({start})
BATCH_SIZE = 8
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for epoch in range(3):
    for x in torch.utils.data.DataLoader(torch.randn(20000, 4), batch_size=BATCH_SIZE):
        {work}
        model(x).square().mean().backward()
        optimizer.step()
"""


@pytest.fixture
def tune(written):
    """Gives the report, and how often the script itself said that it had started."""

    def run(work, start=0, **keys):
        with socket.socket(type=socket.SOCK_DGRAM) as listener:
            listener.bind(("127.0.0.1", 0))
            project = written(SCRIPT.format(port=listener.getsockname()[1], start=start, work=work))
            keys = {"objective": "throughput", "limits.max_batch_size": 64, **keys}
            report = batchfit.tune(project.spec("", dtypes="as-is", **keys), progress=True)
            listener.sendto(b"", listener.getsockname())
            return report, sum(1 for _ in iter(lambda: listener.recv(1), b""))

    return run


def test_sizes_are_tried_without_a_start_and_the_answer_has_its_own(tune, capfd):
    report, starts = tune("time.sleep(0.03)")
    best = report.recommendation
    assert (best.batch_size, best.confirmed, best.verdict) == (64, True, "use")
    assert {t.in_place for t in report.trials if t.purpose == "search"} == {True}
    assert {t.in_place for t in report.trials if t.purpose == "confirm"} == {False}
    assert starts <= 5
    assert "confirming, about " in capfd.readouterr().err
    assert "within the first run; tuning took" in str(report)


def test_a_script_whose_work_follows_its_constant_is_explored_by_real_starts(tune):
    report, _ = tune("time.sleep(BATCH_SIZE**2 / 5000)", **{"limits.max_batch_size": 32})
    assert any(trial.in_place and trial.batch_size == 32 for trial in report.trials)
    assert report.recommendation.batch_size <= 8


def test_a_limit_that_cannot_cover_the_starts_is_said_at_once(tune, monkeypatch):
    def press_ctrl_c(message, *values):
        said.append(message % values)
        raise KeyboardInterrupt

    said = []
    monkeypatch.setattr(device_run._log, "warning", press_ctrl_c)
    with contextlib.suppress(KeyboardInterrupt):
        tune("pass", start=10, **{"limits.time": 60})
    assert re.search(r"Give it --time [2-9]m", said[0])


def test_workers_and_precision_are_switched_too_and_a_failed_switch_is_a_real_start(written):
    silent = SCRIPT.replace("socket.socket(", "# ")
    project = written(silent.format(port=0, start=0, work="assert len(x) in (16, BATCH_SIZE)"))
    with project.bench("") as bench:
        bench.seeks_speed = True
        bench.load()
        bench.adapted(project.spec(""))
        starts = bench.runs.starts
        bench.warm_up(Point(16, "bf16", (("workers", 1),)), 1, "option")
        block = bench.run(4)
        assert (block.samples / block.steps, bench.runs.starts) == (16, starts)
        assert bench.take_remarks().in_place
        bench.warm_up(Point(32, "as-is"), 1, "search")
        block = bench.run(2)
        assert (block.samples / block.steps, bench.runs.starts) == (32, starts + 1)
        assert not bench.take_remarks().in_place


@pytest.mark.parametrize("held_out", [range(64, 80), range(64, 128)], ids=["smaller", "as large"])
def test_validation_on_a_split_of_the_same_dataset_ends_while_sizes_are_switched(written, held_out):
    project = written(f"""
        import torch
        from torch.utils.data import DataLoader, SubsetRandomSampler
        rows, model = torch.randn(128, 4), torch.nn.Linear(4, 1)
        train = DataLoader(rows, batch_size=8, sampler=SubsetRandomSampler(range(64)))
        valid = DataLoader(rows, 4, sampler=SubsetRandomSampler({held_out}))
        for epoch in range(9999):
            for number, x in enumerate(train):
                model(x).mean().backward()
                if number == len(train):
                    break
            for x in valid:
                with torch.no_grad():
                    model(x)
    """)
    with project.bench("") as bench:
        bench.seeks_speed = True
        bench.load()
        bench.adapted(project.spec(""))
        bench.warm_up(Point(16, "as-is"), 1, "search")
        block = bench.run(40)
        assert bench.take_remarks().in_place
    assert block.samples == 16 * block.steps >= 640
