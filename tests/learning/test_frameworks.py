"""Races on real probes, with tiny models. They are too brief to have a sure winner."""

import importlib
import itertools
import math
import shlex

import pytest

import batchfit
from batchfit._search.racing import length, planner
from batchfit._search.racing_policy import RACE
from support import REPOSITORY

pytestmark = [pytest.mark.xdist_group("learning"), pytest.mark.long]
_ROOT = REPOSITORY / "tests/projects/learning"
_JOB = {"objective": "learning", "device": "cpu", "root": str(_ROOT)}
_DATA = {"source": "python:learners.py:samples"}
_ONE_SIZE = {"batch_size": 16}


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    """Short runs at two rates, however long the job may take."""

    def short(race_setup, remaining):
        return length.Length(0.25, 64 if race_setup.dry_run.owns_loop else None)

    monkeypatch.setattr(length, "_affordable", short)
    monkeypatch.setattr(RACE, "most_baseline_rates", 2)
    monkeypatch.setattr(RACE, "most_rates", 1)
    monkeypatch.setattr(RACE, "repeats", 2)
    monkeypatch.setattr(RACE, "most_repeats", 2)


@pytest.fixture
def learners(monkeypatch):
    monkeypatch.syspath_prepend(_ROOT)
    return importlib.import_module("learners")


def _without_repeats(monkeypatch):
    monkeypatch.setattr(planner, "_next_repeat", lambda *_: None)


def _runs(report):
    """Each of them has started from one loss, and some have learnt."""
    assert report.status == "succeeded", report.error
    trials = [trial for trial in report.trials if trial.training]
    starts = [trial.training.start_loss for trial in trials]
    assert starts == pytest.approx([starts[0]] * len(starts), rel=1e-3)
    assert min(trial.training.points[-1].loss for trial in trials) < starts[0]
    return trials


def test_every_run_starts_from_the_checkpoint_and_the_snippet_trains_at_the_rate(
    learners, tmp_path
):
    import torch

    model = learners.mlp()
    with torch.no_grad():
        model[-1].weight.zero_(), model[-1].bias.copy_(torch.tensor([0.0, 0, 0, 8]))
    torch.save(model.state_dict(), file := tmp_path / "start.pt")
    report = batchfit.tune(
        model={"source": "python:learners.py:kept", "args": {"checkpoint": str(file)}},
        dataset=_DATA,
        optimizer="python:learners.py:two_rates",
        **_JOB | _ONE_SIZE,
    )
    trials, best = _runs(report), report.recommendation
    assert trials[0].training.start_loss > 4  # a new model would have 1.4
    assert [trial.learning_rate for trial in trials[:2]] == [1e-3, 4e-3]
    assert (best.confirmed, best.learning.held_out_samples) == (True, 64)
    optimizer = learners.two_rates(model)
    names = {"model": model, "optimizer": optimizer, "dataset": learners.samples(16 * 400)}
    exec(report.snippet("torch"), names)
    rates = [group["lr"] for group in optimizer.param_groups]
    assert rates == pytest.approx([best.learning_rate / 10, best.learning_rate])


def test_data_without_targets_is_refused():
    dataset = {"source": "python:learners.py:unlabelled"}
    report = batchfit.tune(model="python:learners.py:mlp", dataset=dataset, **_JOB | _ONE_SIZE)
    assert (report.error.code, "no real loss" in report.error.message) == ("bad_loss", True)


@pytest.mark.parametrize("form", ["shuffled", "in order", "stream"])
def test_held_out_samples_are_never_trained_on(learners, form):
    import torch

    from batchfit_probe.backends.pytorch.loaders import open_source

    dataset = learners.Numbers() if form == "stream" else torch.arange(1000)
    loader = torch.utils.data.DataLoader(dataset, 4, shuffle=form == "shuffled")
    data = open_source(loader, 0, 0, None)
    held = torch.cat(data.held_out(100, 25)).tolist()
    first, second = (
        torch.cat([*itertools.islice(data.others(100, 30, seed), 60)]).tolist() for seed in (1, 2)
    )
    assert (len(set(held)), held) == (100, torch.cat(data.held_out(100, 50)).tolist())
    assert not set(held) & {*first, *second}
    assert (len(set(first[:870])), first != second) == (870, True)


def test_a_transformers_trainer_races_from_its_own_rate_and_accumulation(tmp_path, monkeypatch):
    import torch
    import transformers

    _without_repeats(monkeypatch)
    monkeypatch.setattr(length, "_affordable", lambda *_: length.Length(1.5, 64))
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=4, num_hidden_layers=1, **sizes)
    rows = [{"input_ids": torch.tensor([1 + n % 2] * 4), "labels": n % 2} for n in range(800)]
    args = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=5e-3,
        warmup_steps=1000,
    )
    model = transformers.BertForSequenceClassification(config)
    trainer = transformers.Trainer(model, args, train_dataset=rows)
    report = batchfit.tune(trainer=trainer, objective="learning", batch_size=4)
    first = _runs(report)[0]
    assert (first.learning_rate, first.training.accumulation_steps) == (5e-3, 2)
    assert first.training.start_loss == pytest.approx(math.log(2), abs=0.02)
    assert "learning_rate=0.005" in report.snippet()


def test_a_lightning_module_races_through_its_hooks_and_past_its_schedule(learners, monkeypatch):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = learners.mlp()

        def on_after_batch_transfer(self, batch, index):
            return {"x": batch[0], "y": batch[1]}

        def training_step(self, batch):
            loss = torch.nn.functional.cross_entropy(self.net(batch["x"]), batch["y"])
            self.log("loss", loss)
            return {"loss": loss}

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), 0.02)
            never = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0)
            return [optimizer], [{"scheduler": never, "interval": "step"}]

    _without_repeats(monkeypatch)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, accumulate_grad_batches=2)
    loader = torch.utils.data.DataLoader(learners.samples(), 16)
    keys = {"objective": "learning", **_ONE_SIZE}
    report = batchfit.tune(trainer=trainer, model=Module(), dataset=loader, **keys)
    assert _runs(report)[0].learning_rate == 0.02
    assert "learning_rate, warmup_steps = 0.02" in report.snippet()


def test_a_keras_model_races_from_the_peak_of_its_schedule(monkeypatch):
    _without_repeats(monkeypatch)
    dataset = {"source": "python:keras_learners.py:pipeline"}
    report = batchfit.tune(
        model="python:keras_learners.py:mlp", dataset=dataset, **_JOB | _ONE_SIZE
    )
    assert [trial.learning_rate for trial in _runs(report)] == [0.02, 0.08]


def _script(name, *argv, **keys):
    return batchfit.tune(model={"source": f"script:{name}", "argv": list(argv)}, **_JOB, **keys)


def test_a_script_races_on_its_own_losses_and_its_command_carries_the_rate(monkeypatch):
    _without_repeats(monkeypatch)
    limits = {"min_batch_size": 16, "max_batch_size": 64, "multiple_of": 16}
    monkeypatch.setattr(RACE, "least_steps", 0)
    monkeypatch.setattr(length, "_affordable", lambda *_: length.Length(1.0, None))
    report = _script("train.py", "--lr", "{learning_rate}", limits=limits)
    trials = [trial for trial in report.trials if trial.training]
    assert (trials[0].learning_rate, len({trial.batch_size for trial in trials}) > 1) == (
        1e-2,
        True,
    )
    # Neither the scaler's factor nor a larger batch's sum shows.
    assert all(1 < trial.training.start_loss / 16 < 2 for trial in trials)
    words = shlex.split(report.recommendation.command)
    assert float(words[words.index("--lr") + 1]) == report.recommendation.learning_rate


def test_a_flag_that_does_not_set_the_rate_is_refused():
    report = _script("train.py", "--unused-lr", "{learning_rate}", **_ONE_SIZE)
    assert (report.error.code, "--unused-lr" in report.error.message) == ("flag_ignored", True)


def test_a_script_may_set_its_rate_in_each_step_and_accumulate_by_itself(monkeypatch):
    _without_repeats(monkeypatch)
    argv = ("--step-lr", "{learning_rate}", "--updates-after", "2")
    report = _script("train.py", *argv, baseline={"learning_rate": 0.01}, **_ONE_SIZE)
    best = report.recommendation
    assert (len(_runs(report)), best.accumulation_steps) == (2, 2)
    assert best.steps_per_epoch == math.ceil(report.workload.dataset_size // best.batch_size / 2)


def test_a_keras_script_races_on_each_batchs_loss(monkeypatch):
    _without_repeats(monkeypatch)
    # One batch's loss is noisy, so it takes more steps to see it fall.
    monkeypatch.setattr(length, "_affordable", lambda *_: length.Length(1.5, None))
    trials = _runs(_script("fit.py", "--lr={learning_rate}", **_ONE_SIZE))
    assert [trial.learning_rate for trial in trials] == [0.05, 0.2]
