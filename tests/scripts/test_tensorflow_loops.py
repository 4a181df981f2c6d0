"""TensorFlow loops of the user's own, and Keras on PyTorch."""

import pytest

from batchfit._descriptor.script_imports import framework_of
from batchfit._records.same_result import TrainingTest
from batchfit._search.bench import Point
from batchfit._search.same_result import losses
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.scripts.source import Script

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("tensorflow loops")]
TAPE, ON_TORCH = ("tape_loops.py", "tensorflow"), ("keras_on_torch.py", "torch")
OWN = Point(16, "as-is")


@pytest.mark.parametrize(
    ("script", "argv", "size", "dtype"),
    [
        (TAPE, "--style xla --policy mixed_bfloat16", 600, "bf16"),
        (TAPE, "--style any_size --slices", None, "fp32"),
        (TAPE, "--style gan --slices", None, "fp32"),
        (TAPE, "--style by_hand --slices", None, "fp32"),
        (ON_TORCH, "--policy mixed_float16", 600, "fp16"),
    ],
)
def test_samples_are_counted_and_validation_is_left_out(project_of, script, argv, size, dtype):
    """An epoch has 37 batches of 16 and one of 8."""
    with project_of(*script).bench(f"{argv} --rows 600") as bench:
        data = bench.load()
        bench.warm_up(OWN, 1, "search")
        block = bench.run(80)
    assert (data.batch_size, data.size, bench.model.own_dtype) == (16, size, dtype)
    assert block.samples == 16 * block.steps - 2 * 8
    assert "validation" in block.left_out_seconds


@pytest.mark.parametrize(
    ("script", "argv"),
    [
        (TAPE, "--style branch --accumulation-steps 4"),
        (ON_TORCH, "--style loop --accumulation-steps 4"),
    ],
)
def test_the_run_is_taken_to_its_end(project_of, script, argv):
    project = project_of(*script)
    before = sorted(project.root.rglob("*"))
    with project.bench(f"{argv} --rows 3200 --epochs 10") as bench:
        bench.load()
        run = bench.run_to_end(OWN, 1, None, 60).whole_run
    assert (run.total_samples, run.total_updates) == pytest.approx((32_000, 500), rel=0.01)
    assert ({"validation", "saving", "end"} - {*run.covers}, run.unreached) == (set(), [])
    assert run.batches_run < 1500
    assert sorted(project.root.rglob("*")) == before


@pytest.mark.parametrize(("script", "style"), [(TAPE, "graph"), (ON_TORCH, "fit")])
def test_the_first_steps_change_nothing_and_later_ones_learn(project_of, script, style):
    with project_of(*script).bench(f"--style {style}") as bench:
        bench.keeps_result = bench.varies_rate = True
        bench.load()
        own, traded = (
            next(
                bench.test_training(
                    Point(size, "as-is"),
                    None,
                    TrainingTest(start_samples=128, accumulation_steps=64 // size),
                )
            )
            for size in (16, 64)
        )
        *_, test = bench.test_training(
            OWN, None, TrainingTest(start_samples=32, planned_samples=1600)
        )
    assert losses.gradient_error(traded, own) < 0.001
    assert traded.start_loss == pytest.approx(own.start_loss, rel=0.001)
    assert (test.optimizer, test.points[-1].loss < 0.6 * test.start_loss) == ("SGD", True)


def test_a_loop_inside_a_graph_is_refused_with_its_cause(project_of):
    refusal = pytest.raises(Failure, match=r"in a loop inside a tf\.function")
    with project_of(*TAPE).bench("--style whole_epoch") as bench, refusal:
        bench.load()


def test_a_model_in_tensorflow_may_take_its_data_from_pytorch(tmp_path):
    source = "import tensorflow as tf, torch\ntorch.utils.data.DataLoader([])\ntf.GradientTape()\n"
    (tmp_path / "train.py").write_text(source)
    assert framework_of(Script("train.py", tmp_path)) == "tensorflow"
