"""A proven answer's rate and counts of steps, from the bench to the snippet."""

from types import SimpleNamespace

import pytest
import torch

from batchfit import Report
from batchfit._process.benches.step_changes import OwnValues, of_model, of_trainer
from batchfit._process.benches.step_trainer import TrainerPart
from batchfit._records.recommendation import Recommendation
from batchfit_probe.backends.pytorch.trainers import settings

_BEST = Recommendation(
    batch_size=64,
    dtype="fp32",
    device="cpu",
    learning_rate=0.004,
    same_result={"basis": "measured", "samples": 4000, "loss": 1, "baseline_loss": 1, "runs": 2},
    confirmed=True,
    samples_per_second=1,
    reason="",
)
_OWN = OwnValues(size=4, accumulation=2, dtype="fp32", learning_rate=0.001)


def _snippet(changes, runner=None, target=None):
    source = "live:Trainer(Net)" if runner else "python:model.py:build"
    model = {"model_class": "", "parameters": 1, "trainable_parameters": 1, "input_shapes": []}
    return Report(
        spec={"model": source, "baseline": {"dtype": "fp32"}},
        status="succeeded",
        stop_reason="converged",
        elapsed_seconds=1,
        workload=model | {"step": runner and {"runner": runner, "call": "", "batch": "mapping"}},
        recommendation=_BEST._replace(changes=changes),
    ).snippet(target)


def _changes(found):
    bench = SimpleNamespace(data=SimpleNamespace(batch_size=_OWN.size))
    return of_trainer(_BEST, _OWN, TrainerPart(bench, None, found))


def _optimizer(model):
    return torch.optim.SGD([{"params": model.weight}, {"params": model.bias, "lr": 1e-4}], 1e-3)


def _rates(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


def test_a_tested_rate_comes_without_a_warm_up():
    model, changes = torch.nn.Linear(8, 3), of_model(_BEST, _OWN)
    rows = torch.utils.data.TensorDataset(torch.rand(128, 8), torch.randint(3, (128,)))
    names = {"model": model, "dataset": rows, "optimizer": _optimizer(model)}
    exec(code := _snippet(changes), names | {"loss_fn": torch.nn.functional.cross_entropy})
    assert _rates(names["optimizer"]) == pytest.approx([0.004, 0.0004])
    assert "divide any count of updates, as in a schedule, by 8." in code
    for target in ("torch", "lightning", "transformers", "keras"):
        code = _snippet(changes, target=target)
        assert "0.004" in code
        assert "warm" not in code


@pytest.mark.parametrize("is_given", [False, True])
def test_transformers_arguments_cover_the_same_samples_and_stay_valid(tmp_path, is_given):
    import transformers

    args = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        learning_rate=0.001,
        gradient_accumulation_steps=2,
        max_steps=4000,
        warmup_steps=0.1,
        eval_strategy="steps",
        eval_steps=100,
        load_best_model_at_end=True,
    )
    optimizer = _optimizer(torch.nn.Linear(2, 2))
    known = {
        "state": transformers.TrainerState(),
        "callback_handler": SimpleNamespace(callbacks=[]),
    }
    trainer = SimpleNamespace(args=args, **known)
    found = settings.of_transformers(trainer, optimizer if is_given else None)
    names = {"args": args, "optimizer": optimizer}
    exec(code := _snippet(_changes(found), "transformers"), names)
    new = names["args"]
    assert (new.max_steps, new.warmup_steps, new.eval_steps, new.save_steps) == (500, 0.1, 12, 60)
    assert new.learning_rate == 0.004
    assert _rates(optimizer) == pytest.approx([0.004, 0.0004] if is_given else [0.001, 0.0001])
    assert "divide" not in code


def test_lightning_counts_updates_and_batches_apart():
    import lightning
    from lightning.pytorch import callbacks

    model = lightning.LightningModule()
    model.hparams["lr"], model.learning_rate = 0.001, 0.5
    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        accumulate_grad_batches=2,
        max_steps=4000,
        val_check_interval=800,
        limit_train_batches=0.5,
        callbacks=[callbacks.ModelCheckpoint(every_n_train_steps=400)],
    )
    names = {"model": model}
    exec(_snippet(_changes(settings.of_lightning(trainer, model, callbacks)), "lightning"), names)
    counts = {"max_steps": 500, "val_check_interval": 50}
    assert names["settings"] == {"accumulate_grad_batches": 1, **counts}
    assert (names["every_n_train_steps"], model.hparams.lr, model.learning_rate) == (50, 0.004, 0.5)


def test_a_published_report_brings_no_code_in_its_changes():
    changes = [
        {"setting": "step_count", "after": 1, "where": "args.x=exit(),y"},
        {"setting": "step_count", "after": "exit()", "where": "trainer.max_steps"},
        {"setting": "learning_rate", "after": 0.1, "where": "model.x = exit()\nmodel.lr"},
    ]
    checked = Recommendation(**_BEST.model_dump() | {"changes": changes}).changes
    for runner in ("transformers", "lightning"):
        assert "exit" not in _snippet(checked, runner)
