"""What Keras has beyond the contract."""

import subprocess
import sys

import pytest

import batchfit
from backends import OLDEST, TENSORFLOW, probing
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession
from support import run_command


@pytest.fixture(scope="module", params=[TENSORFLOW, OLDEST])
def probes(request):
    with probing(request.param) as opened:
        yield opened


def test_a_compiled_model_keeps_its_loss_and_optimizer_and_is_traced_once_a_size(probes, tmp_path):
    bench = probes.open("compiled", {"log_file": str(log := tmp_path / "traces")}, dataset={})
    for size in (2, 4, 8):
        log.write_text("")
        probes.warm(size)
        traced = log.read_text()
        assert set(traced.split()) == {"0", "1"}
        assert bench.run(3).samples == 3 * size
        assert log.read_text() == traced


def test_a_model_saved_in_float32_runs_mixed_from_a_factory_and_as_a_file(probes, tmp_path):
    file = str(tmp_path / "model.keras")
    for model, args in (("saved", {"file": file}), (f"keras:{file}", None)):
        bench = probes.open(model, args, dataset={})
        probes.warm(4, "fp16")
        assert (bench.model.keeps_saved_policy, bench.model.input_shapes) == (True, [[4, 6]])
        bench.check(Point(4, "fp16"), 4)
        assert bench.notes == []


def test_an_own_train_step_runs_and_its_check_is_called_partial(probes):
    bench = probes.open("own_step", dataset={})
    probes.warm()
    bench.check(Point(4, "bf16"), 4)
    assert [note.code for note in bench.notes] == ["numerics_partial"]


@pytest.mark.parametrize(("source", "size"), [("batched_rows", 100), ("batches_from_python", 50)])
def test_data_that_comes_in_batches_is_batched_anew(probes, source, size):
    bench = probes.open(dataset={"source": probes.backend.source(source)})
    probes.warm(24)
    assert (bench.data.size, bench.model.input_shapes) == (size, [[24, 8]])


def test_an_application_knows_its_input(probes):
    args = {"alpha": 0.25, "image_size": 32}
    bench = probes.open("keras:mobilenet", args, dataset={}, mode="infer")
    probes.warm(2)
    assert (bench.model.input_shapes, bench.model.weights) == ([[2, 32, 32, 3]], "random")


@pytest.mark.parametrize(
    ("model", "dataset", "words"),
    [
        ("keras:ResNet51", {}, "did you mean ResNet5"),
        ("keras:ResNet50", {"inputs": "3x64x64"}, "write 64x64x3"),
        ("Net", {}, "input cannot be known"),
    ],
)
def test_mistakes_are_named(probes, model, dataset, words):
    with pytest.raises(Failure, match=words):
        probes.open(model, dataset=dataset)
        probes.warm()


def test_doctor_names_the_mismatch_when_the_metal_plugin_cannot_load(tmp_path):
    """The stand-in TensorFlow fails as the real one does beside a plugin of another release."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    error = "dlopen(tensorflow-plugins/libmetal_plugin.dylib): Library not loaded"
    (packages / "tensorflow.py").write_text(f"raise RuntimeError({error!r})")
    for name, version in (("tensorflow", "2.20.0"), ("tensorflow_metal", "1.2.0")):
        (folder := packages / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    done = run_command("doctor", "--device", "metal", "--interpreter", tmp_path)
    assert done.returncode == 2
    assert (
        "1.2.0 cannot load into TensorFlow 2.20.0, and needs TensorFlow 2.16 to 2.19" in done.stderr
    )


def test_a_slow_pipeline_gets_a_parallel_map(probes):
    backend, limits = probes.backend, {"max_batch_size": 8, "multiple_of": 2}
    slow = batchfit.tune(
        backend.descriptor(dataset={"source": backend.source("slow_rows")}),
        dtypes="fp32",
        objective="throughput",
        limits=limits,
    )
    best = slow.recommendation
    assert (best.bottleneck, best.loader.workers >= 2) == ("input", True)
    assert f"num_parallel_calls={best.loader.workers}" in slow.advice[0].message
    assert best.flops.per_second == pytest.approx(
        2 * (2 * 8 * 32 + 3 * 32 * 4) * best.samples_per_second, rel=0.05
    )


def test_grouped_steps_all_run(probes, tmp_path):
    bench = probes.open(args={"log_file": str(log := tmp_path / "steps")})
    probes.warm()
    log.write_text("")
    assert bench.ask(StepSession.time_several_steps, count=8) > 0
    # Once to trace, then two rounds of each way.
    assert len(log.read_text().splitlines()) == 5 * 8


def test_a_tiny_model_is_told_to_group_its_steps(probes, monkeypatch):
    # Steps of a millisecond are too noisy to show their fixed share.
    monkeypatch.setattr("batchfit._analysis.diagnosis.OVERHEAD_SHARE", 0)
    limits = {"max_batch_size": 8}
    report = batchfit.tune(
        probes.backend.descriptor("two_heads", dataset={}, limits=limits), dtypes="fp32"
    )
    assert "steps_per_execution" in [advice.code for advice in report.advice]
    assert f"steps_per_execution={report.recommendation.steps_per_execution})" in report.snippet()
    assert "xla_off" in [warning.code for warning in report.warnings]


def test_a_converted_model_keeps_what_normalization_learnt(probes):
    bench = probes.open("normalised", dataset={}, mode="infer")
    bench.check(Point(4, "fp16"), 4)
    assert bench.notes == []


def test_as_is_keeps_a_policy_that_is_set_on_import(probes):
    bench = probes.open("python:mixed_on_import.py:build")
    probes.warm(4, "as-is")
    assert bench.model.own_dtype == "fp16"


@pytest.mark.parametrize(
    ("model", "mode", "flops"),
    [
        ("attending", "infer", 2 * 10 * 4 * 16 * 16 + 4 * 10 * 10 * 16),
        ("depthwise", "train", 2 * 2 * (4 * 4 * 2) * 3 * 3),
        ("recurrent", "infer", None),
    ],
)
def test_operations_are_counted_whole_or_not_at_all(probes, model, mode, flops):
    bench = probes.open(model, dataset={}, mode=mode)
    probes.warm()
    found = bench.ask(StepSession.flops_per_sample)
    # A graph may also hold the gradient of the input, which nothing reads.
    assert found == flops or (mode == "train" and found == 1.5 * flops)


def test_a_stateful_model_runs_at_the_size_that_it_is_built_for(probes):
    limits = {"min_batch_size": 6, "max_batch_size": 6}
    bench = probes.open("stateful", {"size": 6}, dataset={}, limits=limits)
    probes.warm(6)
    assert (bench.model.step["loss"], bench.model.step["optimizer"]) == ("mse", "Adam")
    bench.check(Point(6, "bf16"), 2)
    assert bench.notes == []
    with pytest.raises(Failure, match="batches of 6 only"):
        probes.warm(7)


def test_a_stateful_model_without_a_size_is_built_for_each(probes):
    bench = probes.open("stateful", dataset={"inputs": "2x3"})
    for size in (3, 5):
        probes.warm(size)
        assert bench.run(1).samples == size
