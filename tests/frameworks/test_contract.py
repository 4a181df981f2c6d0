"""What every framework must do, through real probes."""

import re

import numpy
import pytest
from PIL import Image

import batchfit
from backends import MINDSPORE, OLDEST, TENSORFLOW, TORCH, TVM, probing
from batchfit._search.bench import Point
from batchfit._search.statistics import growth_per_step
from batchfit._tuning.doctor import examine
from batchfit_probe.protocol.messages import POSSIBLY_OOM, Failure
from batchfit_probe.serving.step_session import StepSession
from support import MIB


@pytest.fixture(scope="module", params=[TORCH, TENSORFLOW, OLDEST, MINDSPORE, TVM])
def probes(request):
    with probing(request.param) as opened:
        yield opened


def _failure(action, *arguments):
    with pytest.raises(Failure) as caught:
        action(*arguments)
    return caught.value


def _logged(file):
    return [tuple(map(int, line.split())) for line in file.read_text().splitlines()]


@pytest.mark.as_shipped
def test_a_job_finds_its_framework_and_confirms_an_answer(probes):
    spec = probes.backend.descriptor(dtypes="fp32", limits={"max_batch_size": 4})
    report = batchfit.tune(spec)
    assert report.recommendation.confirmed
    assert report.environment.framework == probes.backend.framework
    assert (report.workload.parameters, report.workload.trainable_parameters) == (420, 420)
    assert report.workload.input_shapes == [[report.recommendation.batch_size, 8]]
    assert "quirks.py" in report.workload.files
    assert [best.runtime for best in report.devices] == list(
        dict.fromkeys((report.spec.runtime, "native"))
    )


def test_doctor_proves_it(probes):
    backend = probes.backend
    checks = examine("cpu", backend.framework, backend.interpreter).checks
    assert [check for check in checks if not check.ok and check.name != "timing"] == []
    # Tests share the processor, so the range is wider than doctor's own. A `synchronize` that
    # does not wait would still fall outside it.
    (timing,) = (check.detail for check in checks if check.name == "timing")
    assert 0.25 < float(re.search(r"([\d.]+)x", timing)[1]) < 4
    assert {"peak memory", "timing", "out of memory", "dtype fp32"} <= {
        check.name for check in checks
    }


@pytest.mark.parametrize(("mode", "accumulation"), [("train", 1), ("train", 2), ("infer", 1)])
def test_the_steps_that_are_counted_really_run(probes, tmp_path, mode, accumulation):
    probes.require("python in steps")
    bench = probes.open(args={"log_file": str(log := tmp_path / "steps")}, mode=mode)
    assert probes.warm(4, accumulation=accumulation).first_step_seconds > 0
    log.write_text("")
    assert (bench.run(5).samples, _logged(log)) == (20, [(4, 8)] * 5)
    assert len(bench.calls(3)) == 3


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        ("train", "bf16"),
        ("train", "fp16"),
        ("infer", "fp16"),
        ("infer", "fp16-true"),
    ],
)
def test_a_dtype_runs_and_agrees_with_fp32_despite_dropout(probes, mode, dtype):
    probes.require(mode, dtype)
    bench = probes.open(mode=mode)
    probes.warm(4, dtype)
    assert bench.run(1).samples == 4
    bench.check(Point(4, dtype), 4)
    assert bench.notes == []


@pytest.mark.parametrize(
    ("dtype", "ran"), [("fp64", "float64"), ("fp32", "float32"), ("fp16-true", "float16")]
)
def test_the_dtype_that_is_asked_for_is_the_one_that_runs(probes, tmp_path, dtype, ran):
    probes.require("python in steps", dtype)
    mode = "infer" if dtype == "fp16-true" else "train"
    bench = probes.open("Recording", {"file": str(log := tmp_path / "steps")}, mode=mode)
    probes.warm(4, dtype)
    assert bench.run(1).samples == 4
    assert log.read_text().splitlines()[-1] == f"4 {ran} False"


def test_skipped_steps_of_loss_scaling_are_no_alarm(probes):
    probes.require("train")
    bench = probes.open(args={"quirk": "large_gradients"})
    probes.warm(4, "fp16")
    bench.check(Point(4, "fp16"), 4)
    assert bench.notes == []


@pytest.mark.parametrize(
    ("quirk", "dtype", "status", "words"),
    [
        ("overflows", "fp16", "numerics", "NaN or infinite"),
        ("infinite", "fp32", "numerics", "NaN or infinite"),
        ("stays_fp32", "bf16", "unsupported", "float32"),
        (None, "tf32", "unsupported", "has no tf32"),
        ("broken", "fp32", "error", "5"),
    ],
)
def test_a_first_step_that_cannot_be_trusted_fails(probes, quirk, dtype, status, words):
    probes.require({"stays_fp32": "dtype check", "overflows": "half arithmetic"}.get(quirk))
    probes.open(args={"quirk": quirk})
    failure = _failure(probes.warm, 4, dtype)
    assert (failure.status, words in failure.message) == (status, True)


def test_a_dtype_that_is_finite_but_wrong_fails_with_the_figure(probes):
    probes.require("half arithmetic")
    bench = probes.open(args={"quirk": "rounds_away"})
    dtype = probes.backend.half
    failure = _failure(bench.check, Point(4, dtype), 4)
    assert (failure.status, f"{dtype} differs from" in failure.message) == ("numerics", True)


@pytest.mark.parametrize(
    ("quirk", "status"),
    [
        ("oom", "oom"),
        ("possibly_oom", POSSIBLY_OOM),
        ("abort", "size_limit"),
        ("segfault", "crashed"),
    ],
)
def test_a_failure_is_classified_and_the_next_probe_works(probes, quirk, status):
    bench = probes.open(args={"quirk": quirk})
    assert _failure(probes.warm, 16).status == status
    probes.warm(8)
    assert bench.run(1).samples == 8


def test_a_hang_is_given_up(probes):
    bench = probes.open(args={"quirk": "hang"})
    bench.timeouts.first_step = lambda point: 3
    assert _failure(probes.warm, 16).status == "timeout"


def test_a_brief_spike_shows_in_the_peak_of_its_own_trial_alone(probes):
    probes.require("python in steps")
    probes.open(args={"quirk": "spiky"})
    small, large, after = (probes.warm(size).peak_memory_bytes for size in (2, 8, 2))
    assert large - small == pytest.approx(6 * 32 * MIB, rel=0.2)
    assert after < small + 64 * MIB


def test_a_leak_shows_in_the_memory_held(probes):
    probes.require("python in steps")
    bench = probes.open(args={"quirk": "leaky"})
    probes.warm()
    held = [(4, bench.run(4).held_bytes) for _ in range(6)]
    assert growth_per_step(held) == pytest.approx(MIB, rel=0.1)


def test_memory_is_sized_on_the_largest_sample_and_speed_on_typical_ones(probes, tmp_path):
    probes.require("python in steps")
    dataset = {"source": probes.backend.source("sequences")}
    bench = probes.open("Sequences", {"log_file": str(log := tmp_path / "steps")}, dataset=dataset)
    assert (bench.data.size, bench.data.scanned, bench.data.varies) == (200, 200, True)
    probes.warm(4)
    assert _logged(log)[-1] == (4, 300)
    bench.run(1)
    assert min(length for _, length in _logged(log)) < 10


@pytest.mark.parametrize("size", [3, None])
def test_the_batch_size_of_the_own_loader_is_read(probes, size):
    dataset = {"source": probes.backend.source("rows"), "args": {"batch_size": size}}
    assert probes.open(dataset=dataset).data.batch_size == size


def test_a_batch_function_that_runs_short_is_a_size_limit(probes):
    bench = probes.open(dataset={"batch": probes.backend.source("make_batch")})
    probes.warm(8)
    assert bench.run(1).samples == 8
    assert _failure(probes.warm, 16).status == "size_limit"


def test_arrays_and_image_folders_are_read(probes, tmp_path):
    numpy.savez(tmp_path / "rows.npz", x=numpy.ones((10, 8)), y=numpy.ones(10, int))
    for index in range(6):
        (folder := tmp_path / f"images/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + index, 30)).save(folder / f"{index}.jpg")
    images = {"source": f"imagefolder:{tmp_path}/images", "args": {"image_size": 16}}
    for model, dataset, size in (
        ("Net", {"source": f"npz:{tmp_path}/rows.npz"}, 10),
        ("pixels", images, 6),
    ):
        bench = probes.open(model, dataset=dataset)
        probes.warm(4)
        assert (bench.data.size, bench.run(2).samples) == (size, 8)


def test_workers_are_used_or_refused(probes, tmp_path):
    numpy.savez(tmp_path / "rows.npz", x=numpy.ones((10, 8)), y=numpy.ones(10, int))
    dataset = {"source": f"npz:{tmp_path}/rows.npz", "args": {"workers": 1}}
    if probes.backend.framework == "torch":
        assert probes.open(dataset=dataset).data.loader["workers"] == 1
    elif probes.backend.framework != "tvm":  # its PyTorch models keep their loader
        with pytest.raises(Failure, match=r"dataset\.args\.workers"):
            probes.open(dataset=dataset)


@pytest.mark.parametrize(("dtype", "width"), [("fp32", 4), ("fp16", 4), ("fp16-true", 2)])
def test_the_size_of_the_trainable_weights_is_known(probes, dtype, width):
    probes.require(dtype)
    bench = probes.open(mode="infer")
    probes.warm(4, dtype)
    assert bench.model.trainable_bytes == 420 * width


def test_outputs_are_weighed_before_they_are_copied_to_the_host(probes):
    bench = probes.open(mode="infer")
    probes.warm(4)
    assert len(bench.ask(StepSession.calls, 2, 4 * 4 * 4)) == 2
    if probes.backend.framework != "torch":  # on the CPU it copies nothing
        assert _failure(bench.ask, StepSession.calls, 2, 4 * 4 * 4 - 1).status == "over_budget"


def test_the_old_model_is_gone_before_the_next_is_built(probes):
    probes.require("train")
    probes.open("alone")
    probes.warm(4, "fp32")
    probes.warm(4, "as-is")
    assert probes.bench.run(1).samples == 4


def test_an_optimizer_may_be_a_partial_of_its_class(probes):
    probes.require("train")
    bench = probes.open(optimizer=probes.backend.source("partial_optimizer"))
    probes.warm()
    assert bench.run(1).samples == 4


def test_own_losses_and_optimizers_are_used(probes):
    probes.require("train")
    source = probes.backend.source
    bench = probes.open(loss=source("loss"), optimizer=source("optimizer"))
    probes.warm()
    assert bench.run(1).samples == 4
    for keys, code in (
        ({"loss": source("vector_loss")}, "bad_loss"),
        ({"optimizer": source("not_an_optimizer")}, "bad_optimizer"),
        ({"model": "not_a_model"}, "bad_model"),
    ):
        probes.open(**keys)
        assert _failure(probes.warm).code == code


@pytest.mark.long
def test_a_compiled_model_runs_at_each_size_and_agrees_with_the_plain_one(probes, tmp_path):
    probes.require("compile")
    bench = probes.open("Recording", {"file": str(log := tmp_path / "steps")}, compile=True)
    for size in (2, 4):
        probes.warm(size)
        recorded = log.read_text()
        assert recorded.splitlines()[-1] == f"{size} float32 True"
        # Compiling belongs to the warm-up of each size.
        assert (bench.run(2).samples, log.read_text()) == (2 * size, recorded)
    bench.check(Point(4, probes.backend.half), 4)
    assert bench.notes == []


def test_the_first_steps_are_audited_and_recorded(probes):
    probes.require("train")
    bench = probes.open("WithSpare", {"width": 105})
    probes.warm()
    step = bench.model.step
    assert (step["trained_share"], step["arguments"]) == (0.8, ["batch[0]"])
    assert (step["loss"], step["optimizer"][:5]) == ("cross_entropy", "AdamW")
    assert "4x8" in step["call"]
    assert [(note.code, "spare" in note.message) for note in bench.notes] == [
        ("unused_parameters", True)
    ]
    probes.open("WithSpare", {"width": 421})
    assert _failure(probes.warm).code == "mostly_unused"


def test_a_criterion_serves_as_the_loss(probes):
    probes.require("train")
    bench = probes.open(loss=probes.backend.source("Criterion"))
    probes.warm()
    assert bench.model.step["trained_share"] == 1
    assert bench.model.step["loss"] in ("Criterion", "CrossEntropyLoss")
