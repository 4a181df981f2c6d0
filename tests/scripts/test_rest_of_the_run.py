"""What another batch size would do to the parts of a run that the test of learning does not see."""

import pytest

import batchfit
from batchfit._search.bench import Point
from batchfit._search.same_result import vetoes
from batchfit_probe.protocol.messages import Failure

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("rest of the run")]

TORCH = """
import copy, math, time, torch
from torch.optim.lr_scheduler import *
from torch.utils.data import DataLoader
BATCH_SIZE, EPOCHS, LR_DECAY_STEP = 8, 20, 8
model = torch.nn.Linear(4, 16)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
loader = DataLoader(torch.randn(40_008, 4), BATCH_SIZE)
{before}
step = 0
for epoch in range(EPOCHS):
    for x in loader:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        step += 1
        {each_step}
    {each_epoch}
{after}
"""
KERAS = """
import keras, numpy, tensorflow as tf
BATCH_SIZE, EPOCHS, ROWS = 8, 3, 40_008
x = numpy.ones((ROWS, 4), "float32")
layers = [keras.layers.Dense(16), keras.layers.Dense(2), {layer}]
model = keras.Sequential([keras.Input((4,)), *layers])
model.compile(keras.optimizers.SGD({optimizer}), "mse", steps_per_execution=4)
model.fit(x, x[:, :2], batch_size=BATCH_SIZE, epochs=EPOCHS, verbose=0)
{after}
"""
SET_RATE = 'optimizer.param_groups[0]["lr"] = '
EVALUATION = "[model(x) for x in DataLoader(torch.ones(250, 4), BATCH_SIZE, drop_last=True)]"
SECOND_STAGE = """
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in DataLoader(torch.randn(4000, 4), BATCH_SIZE):
    model(x).mean().backward()
    optimizer.step()
"""


def script(before="", each_step="", each_epoch="", after=""):
    return TORCH.format(before=before, each_step=each_step, each_epoch=each_epoch, after=after)


def whole_runs(project):
    """At 16 times the script's own size, and at that."""
    with project.bench("") as bench:
        bench.load()
        own = bench.run_to_end(Point(8, "as-is"), 1, None, 120).whole_run
        return bench.run_to_end(Point(128, "as-is"), 1, None, 120).whole_run, own


def veto(ours, theirs):
    assert (ours.unreached, theirs.unreached) == ([], [])
    return (
        vetoes.against_any_batch(theirs)
        or vetoes.against_larger_batches(ours, theirs)
        or vetoes.against_this_size(ours, theirs)
    )


def test_schedules_that_follow_the_batch_and_a_copy_of_the_best_weights_are_no_obstacle(written):
    before = """
by_epoch = StepLR(optimizer, LR_DECAY_STEP)
steps = EPOCHS * len(loader)
parts = [LinearLR(optimizer, total_iters=steps // 10), CosineAnnealingLR(optimizer, steps)]
by_step = SequentialLR(optimizer, parts, [steps // 10])
best = copy.deepcopy(model)
"""
    each_epoch = "by_epoch.step(); best = copy.deepcopy(model)"
    ours, theirs = whole_runs(
        written(script(before, "by_step.step(); last = model.weight.data.clone()", each_epoch))
    )
    assert (veto(ours, theirs), theirs.counts, len(ours.rate_curves)) == (None, {}, 3)
    assert sorted({rate for _, rate in ours.rate_curves[1]}) == [0.01, 0.1, 1]
    assert ours.total_samples == pytest.approx(20 * 40_008, rel=0.001)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"each_step": SET_RATE + "1 + math.cos(step / EPOCHS / len(loader) * 3.14)"}, None),
        (
            {
                "before": "s = StepLR(optimizer, 100)",
                "each_step": SET_RATE + "0.1 * 0.99997**step",
                "each_epoch": "s.step()",
            },
            "schedule",
        ),
        (
            {"before": "s = CosineAnnealingLR(optimizer, 100_000)", "each_step": "s.step()"},
            "schedule",
        ),
        (
            {
                "before": "mean = model.weight.detach().clone()",
                "each_step": "mean.lerp_(model.weight.data, 0.001)",
            },
            "moving average",
        ),
        ({"after": SECOND_STAGE}, "would make 32 updates in place of 500"),
        (
            {"each_epoch": EVALUATION},
            "would read 128 samples in place of 248",
        ),
    ],
    ids=["rate by share", "rate by step", "scheduler", "average", "second stage", "evaluation"],
)
def test_what_counts_updates_keeps_the_batch(written, parts, words):
    cause = veto(*whole_runs(written(script(**parts))))
    assert words in cause if words else cause is None


@pytest.mark.parametrize(
    "loader", ["", "import accelerate; loader = accelerate.Accelerator().prepare(loader)"]
)
def test_a_shortened_epoch_ends_on_the_short_batch_that_the_real_one_has(written, loader):
    ours, theirs = whole_runs(written(script(loader, "x.view(BATCH_SIZE, 4)")))
    assert (ours.ending, theirs.ending) == ("failed", "end")
    assert f"invalid for input of size {40_008 % 128 * 4}" in ours.unreached[0]


def test_a_keras_program_is_judged_the_same_way(written):
    rate = "keras.optimizers.schedules.CosineDecay(0.01, 15_000), use_ema=True"
    after = "model.evaluate(x[:250], x[:250, :2], batch_size=BATCH_SIZE, steps=250 // BATCH_SIZE)"
    project = written(KERAS.format(layer="", optimizer=rate, after=after), "keras")
    ours, theirs = whole_runs(project)
    assert (theirs.averages_weights, theirs.evaluated_samples) == (True, 248)
    assert (ours.ending, ours.evaluated_samples) == ("end", 128)
    assert "schedule" in vetoes.against_this_size(ours, theirs)


def test_a_keras_model_that_needs_full_batches_fails_at_another_size(written):
    layer = "keras.layers.Lambda(lambda x: x + tf.zeros((BATCH_SIZE, 2)), output_shape=(2,))"
    ours, theirs = whole_runs(written(KERAS.format(layer=layer, optimizer="", after=""), "keras"))
    assert (ours.ending, theirs.ending, theirs.averages_weights) == ("failed", "end", False)


def test_a_size_at_which_the_program_fails_later_is_not_the_answer(written):
    project = written(script(each_step="x.view(BATCH_SIZE, 4); time.sleep(0.02)"))
    limits = {"min_batch_size": 8, "max_batch_size": 16, "multiple_of": 8}
    report = batchfit.tune(project.spec("", dtypes="as-is", objective="throughput", limits=limits))
    (warning,) = (w.message for w in report.warnings if w.code == "run_not_covered")
    assert (report.recommendation.batch_size, "at batch size 16, it failed" in warning) == (8, True)


def test_a_script_without_accumulation_keeps_its_effective_batch_by_its_size(written):
    project = written(script())
    with project.bench("", limits={"effective_batch_size": 8}) as bench:
        bench.load()
        limits = bench.adapted(project.spec("", limits={"effective_batch_size": 8})).limits
        with pytest.raises(Failure, match="accumulation"):
            bench.adapted(project.spec("", limits={"effective_batch_size": 16}))
    assert (limits.min_batch_size, limits.max_batch_size) == (8, 8)
