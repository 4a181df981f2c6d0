"""Real scripts, taken to their end and tested by training."""

import shlex
import subprocess
import sys

import pytest

import batchfit
from batchfit._records.same_result import TrainingTest
from batchfit._render.tables import trials_csv
from batchfit._search.bench import Point
from batchfit._search.same_result import losses
from support import MIB, REPOSITORY

pytestmark = pytest.mark.long
PROGRAMS = REPOSITORY / "benchmarks/whole_run/programs"
OWN = Point(16, "as-is")


@pytest.mark.parametrize(
    ("name", "samples", "bound", "covered", "more_mebibytes", "counts"),
    [
        ("gathered_outputs", 3200, "epochs", "validation", 150, []),
        ("long_samples", 4800, "epochs", "longest_samples", 0, []),
        ("lightning_finetuning", 4800, "epochs", "saving", 70, []),
        ("keras_validation", 4800, "epochs", "validation", 70, []),
        ("trainer_steps", 5120, "updates", "saving", 0, ["max", "eval", "warmup"]),
    ],
)
def test_the_length_and_the_later_memory_are_found(
    project_of, name, samples, bound, covered, more_mebibytes, counts
):
    project = project_of(f"{name}.py", "tensorflow" if "keras" in name else "torch", PROGRAMS)
    with project.bench([]) as bench:
        bench.load()
        first = bench.warm_up(OWN, 1, "baseline").peak_memory_bytes
        run, peak = bench.run_to_end(OWN, 1, None, 120)
    assert (run.total_samples, run.bound) == (pytest.approx(samples, rel=0.03), bound)
    assert ({covered, "all_epochs", "end"} - {*run.covers}, run.unreached) == (set(), [])
    assert not more_mebibytes or peak > first + more_mebibytes * MIB
    assert [*run.counts] == [f"--{word}-steps" for word in counts]


@pytest.mark.as_shipped
def test_a_short_run_counts_what_happens_as_python_exits(project_of, tmp_path):
    source = (PROGRAMS / "sliced_epochs.py").read_text()
    source += "import atexit, time\natexit.register(time.sleep, 60)\n"
    (tmp_path / "exits.py").write_text(source)
    (tmp_path / "parts.py").write_text((PROGRAMS / "parts.py").read_text())
    with project_of("exits.py", source=tmp_path).bench([]) as bench:
        bench.load()
        run = bench.run_to_end(OWN, 1, None, 120).whole_run
        imports = bench.session.launcher.import_seconds
    assert run.other_seconds > imports + 3


def test_validation_without_a_loader_and_early_stopping_are_noticed(written):
    project = written("""
        import torch
        batch_size, model, rows = 16, torch.nn.Linear(4, 1), torch.ones(999, 4)
        for epoch in range(3):
            model.train()
            for start in range(0, 960, batch_size):
                model(rows[start : start + batch_size]).mean().backward()
            with torch.no_grad():
                model.eval()(rows)
            patience = 5
            if epoch > patience:
                break
    """)
    with project.bench([]) as bench:
        bench.load()
        run = bench.run_to_end(OWN, 1, None, 120).whole_run
    assert ("validation" in run.covers, run.may_stop_early) == (True, True)


def test_what_is_built_and_never_used_is_a_sign(project_of, tmp_path):
    source = (PROGRAMS / "metric_unfreezing.py").read_text()
    source += "spare = DataLoader(rows(8))\ntorch.optim.SGD(Model().parameters(), 0.1)\n"
    (tmp_path / "unused.py").write_text(source)
    (tmp_path / "parts.py").write_text((PROGRAMS / "parts.py").read_text())
    with project_of("unused.py", source=tmp_path).bench([]) as bench:
        bench.load()
        signs = bench.run_to_end(OWN, 1, None, 120).whole_run.unreached
    last = source.count("\n")
    assert signs == [
        f"the optimizer of unused.py:{last} never stepped",
        f"the loader of unused.py:{last - 1} was never read",
        f"the line that unfreezes weights at unused.py:{last - 2} never ran",
    ]


@pytest.mark.xdist_group("learner")
@pytest.mark.parametrize(
    ("kind", "keeps_gradient", "factor"),
    [("plain", True, 1), ("norm", False, 1), ("summed", False, 0.25), ("negatives", False, None)],
)
def test_a_trade_keeps_the_gradient_unless_samples_are_coupled(
    project_of, kind, keeps_gradient, factor
):
    with project_of("learner.py").bench(["--grad-accum", "4", "--kind", kind]) as bench:
        bench.keeps_result = bench.varies_rate = True
        bench.load()
        own, traded = (
            next(
                bench.test_training(
                    Point(size, "as-is"),
                    None,
                    TrainingTest(start_samples=512, accumulation_steps=64 // size),
                )
            )
            for size in (16, 64)
        )
    assert (losses.gradient_error(traded, own) < 0.01, own.own_learning_rate) == (
        keeps_gradient,
        0.02,
    )
    starts = [(test.start_loss, test.start_loss_error) for test in (traded, own)]
    assert losses.loss_factor(*starts, [4]) == factor


@pytest.mark.xdist_group("learner")
def test_in_batch_negatives_are_judged_on_batches_of_the_own_size(project_of):
    """At a rate of next to nothing, so that the weights stay those of the start."""
    test = TrainingTest(start_samples=256, planned_samples=768, judging_samples=1024)
    with project_of("learner.py").bench(["--kind", "negatives", "--rows", "1536"]) as bench:
        bench.keeps_result = bench.varies_rate = True
        bench.load()
        own, larger = ([*bench.test_training(Point(n, "as-is"), 1e-9, test)][-1] for n in (16, 64))
    assert larger.start_loss > 1.3 * own.start_loss
    assert larger.judged_loss == pytest.approx(own.judged_loss, rel=0.02)


def test_the_default_answer_trains_as_good_a_model_on_the_same_samples():
    root = REPOSITORY / "tests/projects/scripts"
    model = {"source": "script:learner.py", "argv": "--pause 0.005"}
    report = batchfit.tune(model=model, root=root, limits={"max_batch_size": 64})
    best = report.recommendation
    assert (report.objective, best.verdict, best.same_result.basis) == (
        "training_time",
        "use",
        "measured",
    ), trials_csv(report.spec, report.trials, report)
    growth = best.batch_size // 16
    assert {change.where: change.after for change in best.changes} == {
        "--batch-size": best.batch_size,
        "--learning-rate": pytest.approx(0.02 * growth),
        "--max-steps": 3000 // growth,
        "--warmup-steps": 100 // growth,
    }
    assert str(report).startswith("Your run takes about")
    assert "It learned as well" in trials_csv(report.spec, report.trials, report)
    command = [sys.executable, *shlex.split(best.command.rpartition("&&")[2])[1:]]
    samples, accuracy = map(float, subprocess.check_output(command, cwd=root).split())
    assert (samples, accuracy > 0.96) == (pytest.approx(48_000, rel=0.01), True)


@pytest.mark.parametrize(
    ("interval", "ending", "is_fixed"),
    [("200", "", True), ("SAVE_EVERY", "", False), ("200", "torch.save(model, 'last.pt')", False)],
)
def test_an_interval_that_the_last_checkpoint_needs_must_follow(
    written, interval, ending, is_fixed
):
    project = written(f"""
        import torch
        BATCH_SIZE, MAX_STEPS, SAVE_EVERY = 4, 600, {200 if "SAVE" in interval else 0}
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(1, MAX_STEPS + 1):
            model(torch.randn(BATCH_SIZE, 4)).square().mean().backward()
            optimizer.step()
            if step % 100 == 0:
                print(step)
            if step % {interval} == 0:
                torch.save(model, "last.pt")
        {ending}
    """)
    with project.bench("") as bench:
        bench.load()
        runs = [bench.run_to_end(Point(n, "as-is"), 1, None, 60).whole_run for n in (4, 16)]
    constant = runs[0].step_limits.items() & runs[1].step_limits.items()
    assert constant == ({("train.py:10", 200)} if is_fixed else set())
