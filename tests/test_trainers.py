"""Live trainers, through their own loops."""

import json
import random
import socket
import socketserver
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import batchfit
from batchfit._process.launcher import Launcher
from batchfit._tuning.trainers import LiveTrainer
from guarded_starts import state_of
from quick_trainers import share_imports
from support import MIB, resting_memory, warnings_of

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("trainers")]


@pytest.fixture(autouse=True)
def _shared_imports(_quick_jobs, monkeypatch):
    share_imports(monkeypatch)


@pytest.fixture
def logger():
    """What the probes saw. They send it here, since the files that they write are discarded."""
    heard = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(json.loads(self.request[0]))

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        address, sent = server.server_address, set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def log(**seen):
            if (text := json.dumps(seen)) not in sent:
                sent.add(text)
                with socket.socket(type=socket.SOCK_DGRAM) as sender:
                    sender.sendto(text.encode(), address)

        yield log, lambda key: {seen[key] for seen in heard if key in seen}
        server.shutdown()


def _state(model):
    tensors = [t.tolist() for t in (*model.state_dict().values(), torch.get_rng_state())]
    return tensors, sorted(vars(model)), model.training, random.getstate()


def _hub_trainer(folder, log=None, **arguments):
    import transformers

    class Own(transformers.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            output = model(**inputs)
            loss = torch.nn.functional.cross_entropy(output.logits, labels)
            if not model.training:
                log(resident=bool(self.optimizer.state), evaluated=len(labels))
            return (loss, output) if return_outputs else loss

    def collate(rows):
        ids = torch.nn.utils.rnn.pad_sequence([row["input_ids"] for row in rows], True)
        return {"input_ids": ids, "labels": torch.tensor([row["label"] for row in rows])}

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    model = transformers.BertForSequenceClassification(config)
    rows = [{"input_ids": torch.ones(4 + n % 5).long(), "label": n % 2} for n in range(64)]
    args = transformers.TrainingArguments(folder, use_cpu=True, save_strategy="no", **arguments)
    optimizers = torch.optim.RMSprop(model.parameters(), 1e-5), None
    trainer = Own(model, args, collate, rows, rows[:24], optimizers=optimizers)
    trainer.batch_size = args.per_device_train_batch_size
    return trainer


def test_a_transformers_trainer_is_measured_as_it_trains_and_left_as_it_was(tmp_path, logger):
    log, seen = logger
    trainer = _hub_trainer(
        tmp_path / "output",
        log,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        per_device_eval_batch_size=1,
        bf16=True,
        gradient_checkpointing=True,
        max_steps=1,
    )
    trainer.train()  # which ties it to this process
    layer = trainer.model.bert.encoder.layer[0]
    layer.output.dense.register_forward_hook(lambda module, _, output: log(dtype=str(output.dtype)))
    layer.register_forward_hook(lambda module, *_: log(recomputes=module.gradient_checkpointing))

    def state():
        own = trainer.args.to_dict(), sorted(vars(trainer)), trainer.state.global_step
        return _state(trainer.model), own, list(tmp_path.glob("output/**/*"))

    before, limits = state(), {"min_batch_size": 4, "max_batch_size": 4}
    report = batchfit.tune(trainer=trainer, limits=limits, objective="largest")
    assert report.error is None, report.error
    assert state() == before

    best, step = report.recommendation, report.workload.step
    assert (best.batch_size, best.accumulation_steps, best.dtype) == (4, 2, "bf16")
    assert best.confirmed
    assert "numerics_partial" not in warnings_of(report)
    assert (step.runner, step.optimizer, report.workload.dataset_size) == (
        "transformers",
        "RMSprop",
        64,
    )
    assert "torch.bfloat16" in seen("dtype")
    assert seen("recomputes") == seen("resident") == {True}
    assert best.eval_batch_size == 4
    assert seen("evaluated") == {1, 2, 4}

    names = {"args": trainer.args}
    exec(report.snippet(), names)
    args = names["args"]
    assert (args.train_batch_size, args.gradient_accumulation_steps) == (4, 2)
    assert (args.eval_batch_size, args.bf16) == (4, True)
    assert "# Then: trainer.batch_size = 4" in report.snippet()


_BRIEF = {"max_epochs": 1, "num_sanity_val_steps": 0, "limit_val_batches": 1}


def _lightning(log=None):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.batch_size = torch.nn.Linear(8, 4), 4

        def training_step(self, batch):
            log(knows_size=self.batch_size == len(batch["x"]))
            log(classes=self.trainer.datamodule.classes, clips=self.trainer.gradient_clip_val)
            return torch.nn.functional.cross_entropy(self.layer(batch["x"]), batch["y"])

        def validation_step(self, batch):
            log(resident=bool(self.optimizers().state))
            self.log("sum", torch.ones(len(batch["x"]), 16 * MIB).sum(), batch_size=1)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    class Data(lightning.LightningDataModule):
        def setup(self, stage):
            self.classes, self.lock = 4, threading.Lock()
            self.rows = TensorDataset(torch.rand(96, 8), torch.randint(4, [96]))

        def train_dataloader(self):
            return DataLoader(self.rows, 4, shuffle=True)

        def val_dataloader(self):
            return DataLoader(self.rows, 32)

        def on_after_batch_transfer(self, batch, dataloader_idx):
            return {"x": batch[0], "y": batch[1]}

    class Own(lightning.Callback):
        def on_train_batch_end(self, *_):
            log(called=True)

    return (
        Module(),
        Data(),
        partial(lightning.Trainer, accelerator="cpu", callbacks=[Own()], **_BRIEF),
    )


def test_a_lightning_trainer_gets_an_evaluation_batch_that_fits(tmp_path, logger):
    log, seen = logger
    model, data, make = _lightning(log)
    trainer = make(default_root_dir=tmp_path, accumulate_grad_batches=2, gradient_clip_val=0.5)
    # A sample takes 64 MiB in validation, and next to nothing in training.
    limits = {"memory": resting_memory() + 1024 * MIB, "min_batch_size": 4, "multiple_of": 8}
    before = _state(model), sorted(vars(data))
    report = batchfit.tune(
        trainer=trainer, model=model, dataset=data, limits=limits, objective="largest"
    )
    assert report.error is None, report.error
    assert (_state(model), sorted(vars(data))) == before
    assert not list(tmp_path.iterdir())

    best = report.recommendation
    assert (best.batch_size, best.accumulation_steps) == (8, 1)
    assert (best.baseline.batch_size, best.baseline.source) == (4, "observed")
    assert (seen("classes"), seen("clips"), seen("called")) == ({4}, {0.5}, {True})
    assert seen("resident") == seen("knows_size") == {True}
    assert best.eval_batch_size in (4, 8)
    assert "batch of 32 does not fit" in warnings_of(report)["eval_too_large"]

    names = {"model": model}
    exec(report.snippet(), names)
    assert model.batch_size == 8
    assert (names["batch_size"], names["eval_batch_size"]) == (8, best.eval_batch_size)
    assert make(**names["settings"], logger=False).accumulate_grad_batches == 1


@pytest.mark.parametrize("guard", ["overlay", "mirror"])
def test_a_trainers_callbacks_and_data_module_change_no_file(guard, tmp_path, monkeypatch, logger):
    import lightning

    log, seen = logger
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BATCHFIT_FILE_GUARD", guard)
    if guard == "overlay":  # one job prepares its data in a new interpreter, as shipped
        monkeypatch.setattr("batchfit._tuning.trainers.Launcher", Launcher)
    for name in ("best.pt", "old.pt", "stale"):
        Path(name).write_text("mine")
    model, data, _ = _lightning(log)

    class Downloading(type(data)):
        def prepare_data(self):
            log(found=Path("downloaded").exists())
            Path("stale").unlink()
            Path("downloaded").write_text("rows")

        def on_after_batch_transfer(self, batch, dataloader_idx):
            log(read=Path("downloaded").read_text())
            return super().on_after_batch_transfer(batch, dataloader_idx)

        def val_dataloader(self):
            return DataLoader(TensorDataset(*self.rows[:1]))

    class Saving(lightning.Callback):
        def on_train_start(self, *_):
            torch.save({}, "best.pt")
            log(removed=subprocess.run(["rm", "-f", "old.pt"]).returncode)

    trainer, before = (
        lightning.Trainer(accelerator="cpu", callbacks=[Saving()], max_epochs=1),
        state_of(tmp_path),
    )
    keys = {"model": model, "dataset": Downloading(), "limits": {"min_batch_size": 4}}
    report = batchfit.tune(trainer=trainer, objective="largest", **keys)
    assert report.error is None, report.error
    assert state_of(tmp_path) == before
    assert (seen("found"), seen("read"), seen("removed")) == ({False}, {"rows"}, {0})
    assert report.workload.file_guard == guard


def _finetuning():
    """Its backbone needs 24 MiB a sample from the fourth epoch on."""
    import lightning
    from lightning.pytorch.callbacks import BackboneFinetuning, ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = torch.nn.Linear(8, 8), torch.nn.Linear(8, 4)

        def training_step(self, batch):
            torch.ones(len(batch[0]), 6 * MIB * self.backbone.weight.requires_grad)
            return torch.nn.functional.cross_entropy(self.head(self.backbone(batch[0])), batch[1])

        def validation_step(self, batch):
            self.log("loss", self.head(self.backbone(batch[0])).square().mean())

        def val_dataloader(self):
            return DataLoader(TensorDataset(torch.rand(40, 8)), 20)

        def train_dataloader(self):
            return DataLoader(TensorDataset(torch.rand(1600, 8), torch.randint(4, [1600])), 2)

        def configure_optimizers(self):
            return torch.optim.Adam(self.head.parameters())

    callbacks = [BackboneFinetuning(3), ModelCheckpoint("saved", monitor="loss")]
    keys = {"max_epochs": 4, "accumulate_grad_batches": 16, "val_check_interval": 400}
    return Module(), lightning.Trainer(accelerator="cpu", callbacks=callbacks, **keys)


def test_a_lightning_run_is_seen_to_its_end_and_its_late_peak_bounds_the_size(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    model, trainer = _finetuning()
    limits = {"memory": resting_memory() + 700 * MIB, "min_batch_size": 2}
    report = batchfit.tune(trainer=trainer, model=model, limits=limits, objective="largest")
    assert report.error is None, report.error
    assert not list(tmp_path.iterdir())

    best, own = report.recommendation, next(t.whole_run for t in report.trials if t.whole_run)
    assert (own.total_samples, own.total_updates, own.unreached) == (6400, 200, [])
    assert 2 < best.batch_size < 32
    assert {"validation", "saving", "all_epochs", "end"} <= set(best.memory_covers)
    assert (best.run_bound, best.run_seconds > 0, best.may_stop_early) == ("epochs", True, False)

    names = {}
    exec(report.snippet(), names)
    assert names["settings"]["val_check_interval"] == 800 // best.batch_size


def test_in_batch_negatives_need_measured_proof_and_a_late_callback_is_seen(tmp_path):
    import transformers

    class Matching(torch.nn.Linear):
        def forward(self, left, right):
            time.sleep(0.008)
            scores = super().forward(left) @ right.T
            return {"loss": torch.nn.functional.cross_entropy(scores, torch.arange(len(left)))}

    class Late(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            if state.global_step == 77:
                torch.ones(50 * MIB)

    torch.manual_seed(0)
    rows = [{"left": x, "right": x + torch.randn(8)} for x in torch.randn(4000, 8)]
    args = transformers.TrainingArguments(
        tmp_path,
        use_cpu=True,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=4,
        learning_rate=0.01,
        max_steps=180,
        warmup_steps=20,
        save_steps=100,
    )
    callbacks = [transformers.TrainerCallback(), Late()]
    trainer = transformers.Trainer(Matching(8, 8), args, None, rows, callbacks=callbacks)
    report = batchfit.tune(trainer=trainer, limits={"max_batch_size": 8, "min_batch_size": 2})
    assert report.error is None, report.error
    assert not list(tmp_path.iterdir())

    best, first = report.recommendation, report.trials[0]
    assert (report.objective, report.spec.limits.effective_batch_size) == ("training_time", None)
    assert (best.same_result.basis, best.batch_size * best.accumulation_steps) == ("measured", 8)
    own = next(trial for trial in report.trials if trial.whole_run)
    assert (own.whole_run.total_samples, best.run_bound) == (1440, "updates")
    assert list(own.whole_run.step_limits.values()) == [77]
    assert own.peak_memory_bytes > first.peak_memory_bytes + 150 * MIB
    assert [(c.where, c.before, c.after) for c in best.changes] == [
        ("args.per_device_train_batch_size", 2, best.batch_size),
        ("args.gradient_accumulation_steps", 4, best.accumulation_steps),
    ]


def test_only_an_objective_without_proof_keeps_the_effective_batch(tmp_path):
    trainer = _hub_trainer(tmp_path, per_device_train_batch_size=2, gradient_accumulation_steps=3)
    fixed = dict.fromkeys(
        ("limits.min_batch_size", "limits.max_batch_size", "baseline.batch_size"), 3
    )
    for keys, effective, accumulation in [
        ({}, None, 3),
        ({"limits.effective_batch_size": 12}, 12, 3),
        ({"objective": "throughput"}, 6, None),
        ({"objective": "throughput", "limits.effective_batch_size": None}, None, None),
        (fixed, 6, None),
    ]:
        found = LiveTrainer(trainer, keys, is_resumed=False).keys
        assert found.get("limits.effective_batch_size") == effective
        assert found.get("baseline.accumulation_steps") == accumulation


def test_what_a_trainer_cannot_take_is_named(tmp_path):
    hub, (model, data, make) = _hub_trainer(tmp_path), _lightning()
    lit, manual = make(logger=False), _lightning()[0]
    manual.automatic_optimization = False
    for keys, words in [
        ({"trainer": "train.py"}, "trainer: is a str"),
        ({"trainer": model}, "trainer: is a Module"),
        ({"trainer": hub, "model": model}, "brings its own model"),
        ({"trainer": hub, "loss": "mse"}, "loss: is up to the trainer"),
        ({"trainer": hub, "mode": "infer"}, "a trainer trains"),
        ({"trainer": lit}, "needs its LightningModule"),
        ({"trainer": lit, "model": model}, "has no data"),
        ({"trainer": lit, "model": model, "dataset": [1]}, "cannot read a list"),
        (
            {"trainer": lit, "model": manual, "dataset": data, "objective": "throughput"},
            "'effective_batch_size': None",
        ),
    ]:
        with pytest.raises(batchfit.SpecError, match=words):
            batchfit.tune(**keys)
