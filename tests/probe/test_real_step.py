"""The step that is measured is the user's, or the probe says how it may differ."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from batchfit import Spec
from batchfit._records.environment import Step
from batchfit._tuning.live import LiveObjects
from batchfit_probe.backends.pytorch import lightning_fit
from batchfit_probe.backends.pytorch.calling import ModelCaller
from batchfit_probe.backends.pytorch.framework import Torch
from batchfit_probe.protocol import notes
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from support import ZOO, descriptor

_IDS = {"shape": [7], "dtype": "int64", "high": 90}


@pytest.fixture
def load(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def load(source, args=None, **keys):
        notes.take()
        model = {"source": f"python:{source}", "args": args or {}} if ":" in str(source) else source
        live = LiveObjects()
        keys = live.name({"model": model, **keys})
        spec = Spec.load(descriptor("", limits={"max_batch_size": 64}), keys)
        session = StepSession(Torch())
        session.open("cpu")
        session.load(spec.model_dump(mode="json") | {"live": live.pack(tmp_path)}, None, None)
        return session

    return load


def _step(session, size=4, dtype="fp32"):
    session.warm_up(size, dtype, 1)
    return Step(**session.describe().step)


def _warnings():
    return {note.code: note.message for note in notes.take()}


def _scans(form):
    return {"batch": "python:habits.py:scans", "args": {"form": form}}


@pytest.mark.parametrize("classes", [None, 90])
def test_a_model_that_takes_token_targets_gets_them(load, classes):
    session = load("habits.py:Decoder", dataset={"inputs": [_IDS], "classes": classes})
    step = _step(session)
    assert (step.call, step.loss) == ("forward(4x7 int64, targets=4x7 int64)", "the model's own")
    assert (step.optimizer, step.trained_share, _warnings()) == ("AdamW", 1, {})
    assert session.flops_per_sample() == 3 * 2 * 7 * 6 * 90


def test_a_classifier_of_tokens_gets_one_class_or_a_warning(load):
    step = _step(load("habits.py:Sentiment", dataset={"inputs": [_IDS], "classes": 90}))
    assert (step.call, _warnings()) == ("forward(4x7 int64, labels=4 int64)", {})
    _step(load("habits.py:Sentiment", dataset={"inputs": [_IDS]}))
    found = _warnings()
    assert "`labels`" in found["targets_unused"]
    assert "dataset.classes" in found["stand_in_loss"]


def test_targets_can_have_a_shape(load):
    data = {"inputs": "3x5x5", "classes": 4, "target_shape": "5x5"}
    session = load("habits.py:Segmenter", dataset=data)
    assert _step(session).loss == "cross_entropy"
    assert session._workload._batch[1].shape == (4, 5, 5)


def test_idle_parameters_are_named_and_too_many_are_refused(load):
    assert _step(load("habits.py:Branched", {"idle": 1})).trained_share == pytest.approx(0.8)
    assert "20% of" in (said := _warnings()["unused_parameters"])
    assert "spare.weight" in said
    with pytest.raises(Failure, match=r"spare.weight.*model.allow_unused") as caught:
        _step(load("habits.py:Branched", {"idle": 12}))
    assert caught.value.code == "mostly_unused"
    meant = load("habits.py:Branched", {"idle": 12}, **{"model.allow_unused": True})
    assert (_step(meant).trained_share, _warnings()) == (0.25, {})


def test_experts_may_be_idle_but_weights_outside_the_optimizer_are_named(load):
    assert (_step(load("habits.py:Routed")).trained_share, _warnings()) == (1 / 8, {})
    _step(load("models.py:Plain", optimizer="python:habits.py:last_layer_only"))
    assert "layers.0.weight" in _warnings()["unused_parameters"]


@pytest.mark.parametrize(
    ("turns", "axis", "warns"), [(False, 0, True), (False, 1, False), (True, 0, False)]
)
def test_a_batch_on_the_time_axis_is_noticed(load, turns, axis, warns):
    data = {"inputs": [{"shape": [6, 8], "batch_axis": axis}]}
    session = load("habits.py:Tagger", {"turns": turns}, dataset=data, mode="infer")
    for size in (1, 2, 6):
        session.warm_up(size, "fp32", 1)
    assert ("batch_axis: 1" in _warnings().get("batch_axis", "")) == warns


@pytest.mark.parametrize("how", ["attribute", "nested", "buffer"])
def test_state_reaches_neither_the_next_trial_nor_the_check(load, how):
    session = load("habits.py:Remembering", {"how": how})
    for size in (2, 7, 9):
        session.warm_up(size, "fp32", 1)
        assert session.flops_per_sample()
        session.release()
    assert session.check(9, "bf16", 2) == []


def test_a_model_without_state_is_built_once(load):
    session = load("models.py:normalised")
    session.warm_up(2, "fp32", 1)
    model = session._workload.steps.model
    session.warm_up(3, "fp32", 1)
    assert session._workload.steps.model is model


def test_nothing_runs_outside_the_limits(load):
    limits = {"min_batch_size": 9, "max_batch_size": 30, "multiple_of": 6}
    session = load("habits.py:Remembering", {"how": "nothing"}, limits=limits)
    session.warm_up(24, "fp32", 1)
    (seen := sys.modules["habits"].SEEN).clear()
    session.flops_per_sample()
    session.check(24, "bf16", 2)
    assert set(seen) == {12, 24}


@pytest.mark.parametrize(
    ("built", "mode", "modes"),
    [
        (True, "train", [True, False, True]),
        (False, "infer", [False, True, False]),
        (False, "train", [True] * 3),
        (True, "infer", [False] * 3),
    ],
)
def test_a_layer_keeps_the_mode_that_it_was_given(load, built, mode, modes):
    session = load("habits.py:with_modes", {"trains": built}, mode=mode)
    session.warm_up(2, "fp32", 1)
    assert [layer.training for layer in session._workload.steps.model] == modes


@pytest.mark.parametrize("form", ["mask", "extras", "object", "indexed"])
def test_the_record_is_code_that_repeats_the_step(load, form):
    session = load("habits.py:Segmenter", dataset=_scans(form))
    step, workload = _step(session), session._workload
    assert (step.call, step.loss, _warnings()) == ("forward(4x3x5x5)", "cross_entropy", {})
    names = {"model": workload.steps.model, "batch": workload._batch, "F": nn.functional}
    names["output"] = eval(f"model({', '.join(step.arguments)})", names)
    assert eval(step.loss_code, names) == workload.steps._caller.loss(workload._batch)


@pytest.mark.parametrize(
    ("logits", "target"),
    [
        ((2, 7, 5), (2, 7)),
        ((2, 7, 5), (2,)),
        ((7, 2, 5), (2,)),
        ((2, 5, 7), (2, 7)),
        ((2, 5), (2, 1)),
        ((2, 5, 3, 4), (2,)),
        ((2, 3, 4, 5), (2, 3, 4)),
        ((2, 1), (2,)),
    ],
)
def test_each_loss_has_its_code(logits, target):
    batch, caller = (
        (torch.rand(logits), torch.randint(2, target)),
        ModelCaller(nn.Identity(), "auto"),
    )
    loss = caller.loss(batch)
    names = {"output": batch[0], "batch": batch, "F": nn.functional}
    assert eval(caller.record["loss_code"], names) == loss


def test_a_loss_function_may_take_the_batch_apart(load):
    keys = {"dataset": _scans("mask"), "loss": "python:habits.py:popping_loss"}
    step = _step(load("habits.py:Segmenter", **keys))
    assert step.call == "popping_loss(model, {image: 4x3x5x5, mask: 4x5x5 int64})"


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "bf16-true"])
def test_a_criterion_and_an_optimizer_are_taken_as_they_are(load, dtype):
    model, weight = nn.Linear(8, 4), torch.tensor([1.0, 2, 3, 4])
    groups = [{"params": [model.weight], "lr": 1e-7}, {"params": [model.bias]}]
    optimizer = torch.optim.AdamW(groups, lr=1e-8, amsgrad=True)
    session = load(model, loss=nn.CrossEntropyLoss(weight=weight), optimizer=optimizer)
    step, steps = _step(session, dtype=dtype), session._workload.steps
    assert (step.loss, step.loss_code) == ("CrossEntropyLoss", "criterion(output, batch[1])")
    found = [(group["lr"], group["amsgrad"]) for group in steps._optimizers[0].param_groups]
    assert (found, dict(optimizer.state)) == ([(1e-7, True), (1e-8, True)], {})
    x, y = session._workload._batch
    expected = nn.functional.cross_entropy(model(x.float()), y, weight)
    assert steps.result.item() == pytest.approx(expected.item(), rel=0.02)


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        ("habits.py:Branched", {}, "model.args"),
        ("models.py:Plain", {"dataset": {"source": "python:habits.py:Branched"}}, "dataset.args"),
        ("habits.py:needs_a_package", {}, "`interpreter`"),
        ("models.py:Plain", {"dataset": {"inputs": 9}}, r"\[4x9, None\]. Give `dataset.inputs`"),
        ("habits.py:Decoder", {"dataset": {"inputs": 9}}, "`dtype`"),
        ("habits.py:Decoder", {"dataset": {"inputs": [_IDS | {"high": 9000}]}}, "`high`"),
        (
            "habits.py:Fusing",
            {"dataset": _scans("unknown")},
            r"(?s)t1: 4x3x5x5.*\(left, right\).*model\(batch\['t1'\], batch\['t2'\]\)",
        ),
        ("habits.py:Segmenter", {"dataset": _scans("unknown")}, r"def loss\(model, batch\)"),
    ],
)
def test_an_error_ends_with_a_next_step(load, source, keys, words):
    with pytest.raises(Failure, match=words):
        _step(load(source, **keys))


@pytest.mark.parametrize("dtype", ["fp32", "bf16", "fp16", "bf16-true"])
@pytest.mark.long
def test_a_lightning_module_runs_under_a_trainer(load, dtype):
    files, session = set(ZOO.iterdir()), load("lit.py:Hooked")
    step = _step(session, dtype=dtype)
    assert (step.runner, step.optimizer) == ("lightning", "SGD")
    assert step.call.replace(" bfloat16", "") == "training_step([4x8, 4 int64])"
    session.run(8)
    assert session._workload.steps.model.seen[:10] == [(n, n) for n in range(10)]
    assert session.flops_per_sample() == 2 * 2 * 32 * 4
    assert session.check(4, dtype, 4) == []
    assert set(Path.cwd().iterdir()) - files <= {ZOO / "__pycache__"}


@pytest.mark.long
def test_a_trainer_accumulates_and_goes_on_past_an_epoch(load, monkeypatch):
    monkeypatch.setattr(lightning_fit, "_BATCHES_IN_AN_EPOCH", 7)
    session = load("lit.py:Hooked")
    session.warm_up(2, "fp32", 5)
    model = session._workload.steps.model
    before = model.global_step
    session.run(15)
    assert model.global_step == before + 3


@pytest.mark.long
def test_a_lightning_module_predicts_through_its_hooks(load):
    assert _step(load("lit.py:Hooked", mode="infer")).call == "predict_step([4x8, 4 int64])"


@pytest.mark.long
def test_optimizers_that_take_turns_all_have_theirs_in_the_warm_up(load):
    step = _step(load("lit.py:Turns", {"period": 5}))
    assert (step.optimizer, step.trained_share, _warnings()) == ("Adam, Adam", 1, {})


@pytest.mark.parametrize(
    ("args", "words"),
    [({"period": 1000}, "halves.1.weight"), ({"period": 2, "steps": False}, "no optimizer")],
)
@pytest.mark.long
def test_a_module_that_trains_little_is_refused(load, args, words):
    with pytest.raises(Failure, match=words) as caught:
        _step(load("lit.py:Turns", args))
    assert caught.value.code == "mostly_unused"
