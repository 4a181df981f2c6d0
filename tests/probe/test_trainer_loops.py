"""A trainer's real loop, paused between batches, in a probe's session within this process."""

import copy
import gc
import math
import re
import sys
import threading
import weakref
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import batchfit_probe
from batchfit import Spec
from batchfit._tuning.live import LiveObjects
from batchfit._tuning.trainers import LiveTrainer
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.backends.pytorch.paused import update_timer
from batchfit_probe.backends.pytorch.size_fields import SizeFields
from batchfit_probe.loops.events import Backward, Updated
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.protocol.race_messages import RunLength, RunPlan
from batchfit_probe.serving.step_session import StepSession

_long = pytest.mark.long
_LIBRARIES = [pytest.param(name, marks=_long) for name in ("transformers", "lightning")]
# The session's copies of the classes below are these very classes, so they write here too.
SEEN = []


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    sessions = []

    def load(trainer=None, **keys):
        live = LiveObjects()
        keys = live.name(LiveTrainer(trainer, keys, False).keys if trainer else keys)
        job = Spec.load({}, keys).model_dump(mode="json")
        job["live"] = live.pack(tmp_path) | {"prepared": str(tmp_path / "prepared.pt")}
        sessions.append(session := StepSession(Torch()))
        session.open("cpu")
        session.load(job, None, None)
        SEEN.clear()
        return session

    yield load
    for session in sessions:
        session._workload.drop_model()


def note(*what):
    SEEN.append(what)


def _seen(kind):
    return [rest[0] if len(rest) == 1 else tuple(rest) for name, *rest in SEEN if name == kind]


def _rows():
    made = torch.Generator().manual_seed(0)
    return [{"x": torch.randn(8, generator=made), "labels": n % 4} for n in range(48)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 4)

    def forward(self, x, labels):
        note("threads", torch.get_num_threads())
        return {"loss": nn.functional.cross_entropy(self.layer(x), labels)}


class Orthogonal(torch.optim.Adam):
    """Its update has a product of its own, as Muon's has."""

    def step(self, closure=None):
        loss = super().step(closure)
        torch.ones(64, 64) @ torch.ones(64, 64)
        return loss


def _optimizer(model, kind):
    optimizer = kind(model.parameters(), 0.1)
    steps = [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]
    return optimizer, torch.optim.lr_scheduler.ChainedScheduler(steps, optimizer)


def _transformers(kind, size, accumulation):
    import transformers

    class Own(transformers.Trainer):
        def __init__(self, *given, **named):
            super().__init__(*given, **named)
            self.batch_size = size

        def _get_train_sampler(self, *_):
            return torch.utils.data.SequentialSampler(self.train_dataset)

        def compute_loss(self, model, inputs, *given, **named):
            sizes = self.args.per_device_train_batch_size, self.args.train_batch_size
            note("sizes", len(inputs["x"]), *sizes, self.batch_size)
            if len(inputs["x"]) == 7:
                raise ValueError("seven is unlucky")
            return super().compute_loss(model, inputs, *given, **named)

    class Noting(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            note("update", state.global_step)
            control.should_training_stop = control.should_save = state.max_steps > 100

        def on_train_end(self, *_, **__):
            note("ended")

    args = transformers.TrainingArguments(
        "output",
        use_cpu=True,
        per_device_train_batch_size=size,
        gradient_accumulation_steps=accumulation,
        max_grad_norm=0.05,
        num_train_epochs=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    model = Net()
    trainer = Own(
        model, args, None, _rows(), callbacks=[Noting()], optimizers=_optimizer(model, kind)
    )
    return {"trainer": trainer}, model, trainer.train


def _lightning(kind, size, accumulation):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, batch_size):
            super().__init__()
            self.save_hyperparameters()
            self.net, self.batch_size = Net(), batch_size

        def training_step(self, batch):
            sizes = self.hparams.batch_size, self.batch_size, self.trainer.datamodule.batch_size
            note("sizes", len(batch["x"]), *sizes)
            if len(batch["x"]) == 7:
                raise ValueError("seven is unlucky")
            return self.net(**batch)

        def validation_step(self, batch, batch_idx, dataloader_idx):
            note("validated", dataloader_idx, len(batch["x"]), self.training)

        def on_validation_epoch_end(self):
            note("ended")

        def configure_optimizers(self):
            note("own loader", type(self.trainer.datamodule.train_dataloader()))
            optimizer, schedule = _optimizer(self, kind)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    class Data(lightning.LightningDataModule):
        def __init__(self):
            super().__init__()
            self.batch_size = size

        def train_dataloader(self):
            return DataLoader(_rows(), self.batch_size)

        def val_dataloader(self):
            return [DataLoader(_rows(), 4), DataLoader(_rows()[:3], 4)]

    class Noting(lightning.Callback):
        def on_before_optimizer_step(self, trainer, *_):
            note("update", trainer.global_step + 1)
            trainer.should_stop = trainer.max_epochs > 1

        def on_train_end(self, *_):
            note("ended")

        on_train_epoch_end = on_exception = on_train_end

    trainer = lightning.Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        max_epochs=1,
        accumulate_grad_batches=accumulation,
        gradient_clip_val=0.05,
        callbacks=[Noting()],
    )
    model, data = Module(size), Data()
    keys = {"trainer": trainer, "model": model, "dataset": data}
    return keys, model, lambda: trainer.fit(model, data)


def _trainer(library, kind=torch.optim.Adam, size=4, accumulation=3):
    """The arguments of `tune`, the model, and the call that trains it for an epoch."""
    return {"transformers": _transformers, "lightning": _lightning}[library](
        kind, size, accumulation
    )


def _trial(session, size, accumulation, steps=0, dtype="fp32", options=None):
    session.release()
    SEEN.clear()
    session.warm_up(size, dtype, accumulation, options)
    return steps and session.run(steps)


@pytest.mark.parametrize("library", _LIBRARIES)
def test_the_weights_are_those_of_a_plain_run(load, library):
    """With accumulation, clipping and the user's schedule."""
    keys, model, train = _trainer(library, torch.optim.SGD)
    before, workload = copy.deepcopy(model.state_dict()), load(**keys)._workload
    workload._accumulation = 3
    workload.prepare(4, "fp32", True)
    for batch in DataLoader(_rows(), 4):
        workload.steps.compute(batch)
    train()
    torch.testing.assert_close(workload.steps.model.state_dict(), model.state_dict())
    assert not any(map(torch.equal, before.values(), model.state_dict().values()))


@_long
def test_room_is_kept_for_the_outputs_that_data_parallel_gathers(load):
    keys = _trainer("transformers")[0]
    keys["trainer"].args._n_gpu = 3
    _trial(session := load(**keys), 4, 1)
    assert session.gathered_bytes() == 3 * torch.float32.itemsize


@pytest.mark.parametrize("library", _LIBRARIES)
def test_each_trial_is_a_run_at_its_own_size_on_the_one_model(load, library):
    session, models = load(**_trainer(library)[0]), set()
    for size, accumulation in [(2, 6), (12, 1), (3, 4)]:
        _trial(session, size, accumulation)
        warm = len(_seen("update"))
        session.run(24)
        assert _seen("update") == list(range(1, warm + 24 // accumulation + 1))
        assert set(_seen("sizes")) == {(size,) * 4}
        models.add(session._workload.steps.model)
    fields = {
        "transformers": ["trainer.batch_size", "trainer.args.per_device_train_batch_size"],
        "lightning": ["model.batch_size", "model.hparams.batch_size", "datamodule.batch_size"],
    }
    assert session.describe().step["batch_size_fields"] == fields[library]
    session.release()
    assert (len(models), _seen("ended"), list(Path().glob("output/*"))) == (1, [], [])


@pytest.mark.parametrize("library", _LIBRARIES)
def test_fewer_samples_are_checked_and_counted_under_their_own_size(load, library):
    session = load(**_trainer(library, Orthogonal)[0])
    _trial(session, 12, 1, dtype="bf16")
    assert session.flops_per_sample() == 2 * 2 * 8 * 4
    assert session.check(12, "bf16", 6) == []
    assert set(_seen("sizes")) == {(size,) * 4 for size in (12, 4, 6)}


@pytest.mark.parametrize("library", _LIBRARIES)
def test_options_hold_in_every_trial(load, library):
    session, before = load(**_trainer(library)[0]), torch.get_num_threads()
    try:
        for size in (2, 4):
            _trial(session, size, 1, 1, options={"fused_optimizer": True, "threads": before + 1})
            assert session._workload.steps.optimizers()[0].param_groups[0]["fused"]
            assert set(_seen("threads")) == {before + 1}
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("library", _LIBRARIES)
def test_an_error_in_the_loop_ends_only_its_trial(load, library):
    session = load(**_trainer(library)[0])
    with pytest.raises(Failure, match="seven is unlucky") as caught:
        _trial(session, 7, 1)
    assert re.search("in (compute_loss|training_step)\nValueError", caught.value.traceback)
    assert _seen("ended") == []
    assert _trial(session, 4, 3, steps=5).samples == 20


@pytest.mark.parametrize("library", _LIBRARIES)
def test_a_dropped_model_leaves_neither_weights_nor_a_thread(load, library):
    session = load(**_trainer(library)[0])
    threads = set(threading.enumerate())
    _trial(session, 2, 6, steps=1)
    weight = weakref.ref(next(session._workload.steps.model.parameters()))
    session._workload.drop_model()
    gc.collect()
    assert (weight(), set(threading.enumerate()) - threads) == (None, set())
    _trial(session, 3, 4)
    assert set(_seen("sizes")) == {(3,) * 4}


def _begin_test(session, size, accumulation, rate=0.0, held_out=None, **counts):
    length = RunLength(48 // size, counts)
    return session.begin_test(
        RunPlan(size, "fp32", accumulation, rate, 0, 1, *(held_out or (24, size)), length)
    )


class Paired(Net):
    """Each sample's loss depends on the others in its batch."""

    def forward(self, x, labels):
        scores = self.layer(x) @ x[:, :4].T
        return {"loss": nn.functional.cross_entropy(scores, torch.arange(len(x)))}


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("library", _LIBRARIES)
def test_a_trade_keeps_the_gradient_unless_the_loss_pairs_samples(load, library, is_paired):
    keys, model, _ = _trainer(library, Orthogonal)
    net = getattr(model, "net", model)
    net.layer = nn.Sequential(net.layer, nn.Dropout(0.5))
    net.__class__ = Paired if is_paired else Net
    session, gradients = load(**keys), []
    for size, accumulation in [(4, 3), (12, 1)]:
        _begin_test(session, size, accumulation)
        gradients.append(session.first_gradient())
    torch.testing.assert_close(session._workload.steps.model.state_dict(), model.state_dict())
    error = math.dist(*gradients) / math.hypot(*gradients[0])
    assert error > 0.1 if is_paired else error < 1e-4


@pytest.mark.parametrize("library", _LIBRARIES)
def test_the_held_out_loss_has_its_own_size_and_a_schedule_of_ones_own_is_noticed(load, library):
    session = load(**_trainer(library)[0])
    own = _begin_test(session, 12, 1, held_out=(8, 4))
    assert (own.name, own.learning_rate, own.has_fixed_schedule) == ("Adam", 0.1, True)
    assert session.train_to(24)[0] == 24
    assert _seen("sizes") == [(12,) * 4] * 2 + [(4,) * 4] * 2


class Telling(torch.optim.SGD):
    def step(self, closure=None):
        note("rate", self.param_groups[0]["lr"])
        return super().step(closure)


@_long
@pytest.mark.parametrize(
    ("arguments", "counts"),
    [({"num_train_epochs": 2}, {}), ({"max_steps": 24}, {"args.max_steps": 8})],
)
def test_transformers_trains_on_the_schedule_of_the_run_that_is_advised(load, arguments, counts):
    import transformers

    args = transformers.TrainingArguments(
        "output", use_cpu=True, learning_rate=0.1, warmup_steps=12, **arguments
    )
    optimizer = {"optimizer_cls_and_kwargs": (Telling, {"lr": 0.1})}
    session = load(trainer=transformers.Trainer(Net(), args, None, _rows(), **optimizer))
    own = _begin_test(session, 12, 1, 0.4, **counts, **{"args.warmup_steps": 4})
    session.train_to(7 * 12)
    assert (own.learning_rate, own.has_fixed_schedule) == (0.1, False)
    assert _seen("rate") == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.3, 0.2])


@_long
def test_lightning_trains_on_the_schedule_of_the_run_that_is_advised(load):
    keys, model, _ = _trainer("lightning")

    class Decaying(type(model)):
        def configure_optimizers(self):
            optimizer = Telling(self.parameters(), 0.1)
            updates = self.trainer.estimated_stepping_batches
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
            return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    session = load(**keys | {"model": Decaying(4)})
    assert not _begin_test(session, 12, 1, 0.4).has_fixed_schedule
    session.train_to(3 * 12)
    assert _seen("rate") == pytest.approx([0.4, 0.3, 0.2])


@_long
def test_lightning_validates_each_loader_and_trains_on(load):
    session = load(**_trainer("lightning")[0])
    _trial(session, 4, 3, steps=1)
    session.validate(8, 0.0)
    assert set(_seen("validated")) == {(0, 8, False), (1, 3, False)}
    assert (_seen("ended"), set(_seen("own loader"))) == ([], {DataLoader})
    assert session.run(3).samples == 12
    assert session._workload.steps.model.training


@_long
def test_a_module_from_a_factory_sees_each_trials_size(load):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self, batch_size=8):
            super().__init__()
            self.save_hyperparameters()
            self.layer = nn.Linear(8, 4)

        def predict_step(self, batch):
            note("sizes", len(batch[0]), self.hparams.batch_size)
            return self.layer(batch[0])

        def training_step(self, batch):
            return self.predict_step(batch).mean()

    for mode in ("train", "infer"):
        keys = {"framework": "torch", "dataset": {"inputs": [{"shape": [8]}]}, "mode": mode}
        session = load(model=lambda: Module(), **keys)
        for size in (2, 5):
            _trial(session, size, 1, steps=1)
            assert set(_seen("sizes")) == {(size, size)}


def test_only_fields_that_hold_the_users_size_are_set():
    class Owner:
        def __init__(self):
            self.hparams, self.train_batch_size = {"batch_size": 4}, 256

        @property
        def batch_size(self):
            return self.hparams["batch_size"]

    fields = SizeFields({"model": (owner := Owner()), "datamodule": None}, own_size=4)
    fields.set(9)
    assert fields.paths == ["model.hparams['batch_size']"]
    assert (owner.batch_size, owner.train_batch_size) == (9, 256)


@pytest.mark.parametrize(("first", "steps"), [(0, 1), (3, 1), (0, 4), (2, 7), (1, 8)])
def test_a_block_pays_for_its_share_of_the_updates_wherever_it_begins(first, steps, monkeypatch):
    """A batch takes 1 second, and the update after every fourth takes 8."""
    now = taken = 0
    monkeypatch.setattr(update_timer.time, "perf_counter", lambda: now)
    timer = update_timer.UpdateTimer(lambda: None, lambda: taken % 4 == 0)
    for count in (4 + first, steps):
        timer.begin_block()
        began = now
        for _ in range(count):
            now, taken = now + 1, taken + 1
            timer.record(Backward(now, 0))
            if taken % 4 == 0:
                now += 8
                timer.record(Updated(now))
            timer.end_batch()
    assert now - began + timer.seconds_owed(steps / 4) == 3 * steps


def _source_of(*packages):
    folders = (Path(__import__(name).__file__).parent for name in packages)
    files = ("trainer.py", "training_args.py", "accelerator.py", "trainer/*.py", "core/module.py")
    files += ("callbacks/model_checkpoint.py",)
    found = (f for top in folders for name in files for f in top.glob(f"**/{name}"))
    return "".join(file.read_text() for file in found)


@_long
def test_the_libraries_still_have_the_private_names_that_we_use():
    """They all serve to read or copy a trainer; none drives a loop."""
    names = {
        ("transformers",): [
            "_eval_dataloaders",
            "_n_gpu",
            "_train_batch_size",
            "_created_lr_scheduler",
        ],
        ("accelerate",): ["_is_accelerate_prepared", "_original_forward"],
        ("lightning",): [
            "_compiler_ctx",
            "_detect_anomaly",
            "_every_n_train_steps",
            "_last_checkpoint_saved",
            "_last_global_step_saved",
        ],
    }
    folder = Path(batchfit_probe.__file__).parent / "backends/pytorch"
    ours = "".join(file.read_text() for file in folder.glob("trainers/*.py"))
    for packages, used in names.items():
        theirs = _source_of(*packages)
        assert [n for n in used if n not in ours or not re.search(rf"\.{n}\b", theirs)] == []
