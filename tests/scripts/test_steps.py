"""What a script's steps are counted as, on real loops."""

import psutil
import pytest

from batchfit._search.bench import Exhausted, Point
from batchfit_probe.protocol.messages import Failure
from made_reports import made_report

pytestmark = pytest.mark.xdist_group("scripts")


def measured(bench, size, steps=6, dtype="as-is", accumulation=1):
    bench.warm_up(Point(size, dtype), accumulation, "search")
    return bench.run(steps)


def samples_a_batch(bench, size, steps=6, **keys):
    """A block may be longer than asked, to hold a whole period of slow steps."""
    block = measured(bench, size, steps, **keys)
    assert block.steps >= steps
    return block.samples / block.steps


@pytest.mark.parametrize(
    "habit",
    [
        *("loader", "stream", "sliced", "kept", "time_first", "lbfgs", "functional"),
        *("accumulating", "accumulating_slices", "adversarial", "adversarial_slices"),
        *(pytest.param(habit, marks=pytest.mark.long) for habit in ("compiled", "compiled_step")),
    ],
)
def test_each_batch_counts_once(project_of, habit):
    with project_of().bench(["--habit", habit]) as bench:
        assert bench.load().batch_size == 16
        size = 5 if habit == "time_first" else 12
        assert samples_a_batch(bench, size) == size
        assert (bench.model.batch_flag, bench.model.own_dtype) == ("--batch-size", "fp32")
        assert set(bench.model.files) == {"habits.py", "layers.py"}


def test_a_placeholder_in_a_folders_name_leaves_the_script_its_own_size(project_of):
    with project_of().bench(["--out", "runs/bs{batch_size}"]) as bench:
        assert bench.load().batch_size == 16
        assert samples_a_batch(bench, 12) == 12


@pytest.mark.parametrize("habit", ["loader", "sliced", "stream", "inferring"])
def test_a_short_last_batch_counts_as_what_it_holds(project_of, habit):
    mode = "infer" if habit == "inferring" else "train"
    with project_of().bench(f"--habit {habit} --samples 20 -b {{batch_size}}", mode=mode) as bench:
        bench.load()
        block = measured(bench, 16, steps=4)
        # Epochs of 16 and 4, and perhaps one of those again.
        assert block.samples >= 64
        assert block.samples - 20 * (block.steps // 2) in ((4, 16) if block.steps % 2 else (0,))


@pytest.mark.parametrize(("habit", "accumulation"), [("accumulating", 2), ("overflowing", 1)])
def test_the_scripts_own_accumulation_is_reported_and_skipped_updates_are_none(
    project_of, habit, accumulation
):
    with project_of().bench(["--habit", habit]) as bench:
        bench.load()
        best = bench.amended(made_report().recommendation)
    assert best.accumulation_steps == accumulation
    assert [vars(change) for change in best.changes] == [
        {"setting": "batch_size", "before": 16, "after": best.batch_size, "where": "--batch-size"}
    ]


def test_a_batch_that_is_a_share_of_the_flag_counts_as_that(project_of):
    with project_of().bench(["--habit", "halved", "-b", "24"]) as bench:
        assert bench.load().batch_size == 24
        assert samples_a_batch(bench, 40) == 20


def test_validating_between_epochs_is_left_out(project_of):
    with project_of().bench(["--habit", "validating", "--samples", "48"]) as bench:
        bench.load()
        start = bench.elapsed()
        block = measured(bench, 16, steps=4)
        # The script sleeps for 0.3 s after it validates.
        assert block.samples == 16 * block.steps
        assert block.left_out_seconds["validation"] >= 0.3
        assert bench.elapsed() - start - block.seconds >= 0.3


def test_a_script_that_only_infers_is_timed_as_inference(project_of):
    argv = "--habit inferring --epochs 1 --samples 256 -b {batch_size}"
    with project_of().bench(argv) as bench:
        bench.load()
        assert bench.adapted(project_of().spec(argv)).mode == "infer"
        assert samples_a_batch(bench, 16) == 16


def test_a_script_that_ends_too_soon_gets_more_epochs_but_its_command_does_not(project_of):
    with project_of().bench(["--epochs", "1", "--samples", "64"]) as bench:
        assert bench.load().size == 64
        assert samples_a_batch(bench, 64) == 64
        assert bench.command(Point(64, "as-is"), 1).endswith(
            "habits.py --epochs 1 --samples 64 --batch-size 64"
        )


def test_a_trial_keeps_its_steps_when_the_script_ends(project_of):
    with project_of().bench(["--epochs", "1", "--samples", "80"]) as bench:
        bench.load()
        assert measured(bench, 16).steps == 3
        with pytest.raises(Exhausted):
            bench.run(1)


def test_a_batch_beyond_the_data_is_no_result(project_of):
    with project_of().bench(["--habit", "sliced", "--samples", "40"]) as bench:
        bench.load()
        with pytest.raises(Failure, match="held 40 samples, not 64"):
            measured(bench, 64)


def test_placeholders_keep_the_effective_batch_and_try_dtypes(project_of):
    argv = "--habit accumulating --accumulate {accumulation_steps} --precision={dtype}"
    with project_of().bench(argv) as bench:
        bench.load()
        spec = bench.adapted(project_of().spec(argv))
        assert (spec.limits.effective_batch_size, spec.baseline.dtype) == (32, "fp32")
        assert "bf16" in spec.dtypes
        assert measured(bench, 8, steps=1, dtype="bf16", accumulation=4).samples % 32 == 0
        assert bench.command(Point(8, "bf16"), 4).endswith(
            "--accumulate 4 --precision=bfloat16 --batch-size 8"
        )


@pytest.mark.parametrize(
    ("argv", "size", "accumulation", "code", "words"),
    [
        ("--habit ignoring", 32, 1, "flag_ignored", "--batch-size changes nothing"),
        ("--habit ignoring -b 12", 32, 1, "flag_ignored", "--batch-size changes nothing"),
        ("--test-batch-size {batch_size}", 32, 1, "flag_ignored", "--test-batch-size changes"),
        ("--accumulate {accumulation_steps}", 8, 4, "flag_ignored", "--accumulate is 4"),
        ("--habit distributed", 8, 1, "launcher", "batchfit tune -- torchrun"),
    ],
)
def test_no_figure_is_given_for_what_the_script_did_not_do(
    project_of, argv, size, accumulation, code, words
):
    with project_of().bench(argv) as bench, pytest.raises(Failure, match=words) as caught:
        bench.load()
        measured(bench, size, accumulation=accumulation)
    assert caught.value.code == code


def test_a_failure_shows_the_scripts_last_lines_and_its_own_frames(project_of):
    with project_of().bench("--habit failing") as bench, pytest.raises(Failure) as caught:
        bench.load()
    assert (caught.value.code, caught.value.message) == ("script_failed", "KeyError: 'label'")
    assert "reading the labels" in caught.value.traceback
    assert 'raise KeyError("label")' in caught.value.traceback
    assert "batchfit_probe" not in caught.value.traceback


def test_a_missing_package_names_the_interpreter(project_of):
    (project_of().root / "extra.py").write_text("import no_such_package\n")
    with project_of().bench("--habit importing") as bench, pytest.raises(Failure) as caught:
        bench.load()
    assert "set `interpreter`" in caught.value.message


def test_files_that_it_finds_in_its_own_folder_are_watched_by_their_kind(project_of):
    (project_of().root / "words.txt").touch()
    reading = "from pathlib import Path\n[file.read_text() for file in Path().glob('*.txt')]\n"
    (project_of().root / "extra.py").write_text(reading)
    with project_of().bench("--habit importing") as bench:
        bench.load()
        measured(bench, 16)
        assert "*.txt" in bench.model.files


def test_a_swallowed_lack_of_memory_counts(project_of):
    with project_of().bench("--habit swallowing") as bench:
        bench.load()
        with pytest.raises(Failure) as caught:
            measured(bench, 32)
    assert caught.value.status == "oom"


def test_no_process_outlives_a_trial(project_of):
    with project_of().bench("--habit workers") as bench:
        bench.load()
        assert samples_a_batch(bench, 16) == 16
        children = psutil.Process(bench.session._probe.pid).children(recursive=True)
        assert len(children) >= 3
    psutil.wait_procs(children, 0.5)
    assert not [c for c in children if c.is_running() and c.status() != psutil.STATUS_ZOMBIE]


def test_a_size_that_the_script_divides_by_its_accumulation_is_given_whole(project_of):
    argv = "--habit dividing -b 64 --accumulate 8"
    with project_of().bench(argv, limits={"effective_batch_size": 64}) as bench:
        assert bench.load().batch_size == 8
        assert samples_a_batch(bench, 32, accumulation=2) == 32
        assert bench.command(Point(8, "as-is"), 8).endswith(argv)
        assert bench.command(Point(64, "as-is"), 1).endswith("-b 64 --accumulate 1")


def test_a_size_in_tokens_is_followed_and_sets_no_limit(project_of):
    with project_of().bench("--habit tokens -b 512") as bench:
        data = bench.load()
        assert (data.batch_size, data.size) == (512, None)
        block = measured(bench, 2048, steps=1)
        # Sentences of 10 and of 30 tokens alternate.
        assert block.samples == block.steps * (204 + 68) / 2


@pytest.mark.parametrize(("habit", "samples"), [("repeating", 4096), ("endless", None)])
def test_the_datas_size_is_in_samples_or_unknown(project_of, habit, samples):
    with project_of().bench(["--habit", habit]) as bench:
        assert bench.load().size == samples


def test_a_size_that_never_updates_fails_alone(project_of):
    with project_of().bench("--habit accumulating_in_epochs --samples 64") as bench:
        bench.load()
        with pytest.raises(Failure, match=r"never updates|before its first update") as caught:
            measured(bench, 64)
        assert caught.value.code is None
        assert samples_a_batch(bench, 32) == 32


def test_a_size_that_is_too_slow_for_the_job_makes_way_for_a_small_one(project_of):
    with project_of().bench("--habit slow -b 256") as bench:
        bench.clock.limit = bench.elapsed() + 15
        assert bench.load().batch_size == 256
        with pytest.raises(Failure, match="too slow") as caught:
            measured(bench, 256)
        assert (caught.value.status, caught.value.code) == ("timeout", None)
        assert measured(bench, 1, steps=2).samples == 2


def test_a_script_finds_a_terminal_that_has_no_input(project_of):
    with project_of().bench("--habit terminal") as bench:
        assert bench.load().batch_size == 16
