"""Scripts that run as two real Gloo ranks on loopback."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import batchfit
from batchfit._records.same_result import TrainingTest
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure
from rank_faults import FAULTS, LAUNCHER, inject
from support import MIB, REPOSITORY

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("ranks")]
ROOT = REPOSITORY / "tests/projects/ranks"
POINT = Point(16, "as-is")
TORCHRUN = {"model.launcher": LAUNCHER}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def project(project_of, monkeypatch):
    # accelerate then takes Gloo for the processes that its settings ask for.
    monkeypatch.setenv("ACCELERATE_USE_CPU", "1")
    return lambda script="ddp.py": project_of(script, source=ROOT)


@pytest.mark.parametrize(
    ("script", "argv", "launcher", "samples"),
    [
        ("ddp.py", "--shard", shlex.join(LAUNCHER), 8192),
        ("accelerated.py", "", "accelerate launch --config_file two_processes.yaml", 8192),
        ("trained.py", "--use_cpu --output_dir out", shlex.join(LAUNCHER), 4096),
        ("lit_ranks.py", "", "", 4096),
        ("spawning.py", "", "", 8192),
    ],
)
def test_both_ranks_are_counted_and_reach_the_end(project, script, argv, launcher, samples):
    before = sorted((own := project(script)).root.iterdir())
    with own.bench(argv, **{"model.launcher": launcher}) as bench:
        data = bench.load()
        assert (data.size, data.batch_size, bench.ranks) == (samples, 8, 2)
        bench.warm_up(Point(8, "as-is"), 1, "search")
        block = bench.run(4)
        assert [rank["samples"] for rank in block.ranks] == [8 * block.steps] * 2
        assert block.samples == 16 * block.steps
        run = bench.run_to_end(POINT, 1, None, 100).whole_run
        assert (run.total_samples, run.unreached, len(run.rank_peaks)) == (3 * samples, [], 2)
        assert f"{launcher} {script}" in bench.command(POINT, 1)
        assert ("two_processes.yaml" in bench.model.files) == ("accelerate" in launcher)
    assert sorted(own.root.iterdir()) == before


def test_ranks_that_are_made_one_by_one_are_measured_too(project):
    with project("spawning.py").bench("--by-hand") as bench:
        assert (bench.load().size, bench.ranks) == (8192, 2)


def test_a_size_that_the_ranks_share_is_given_whole(project):
    with project().bench("--total --batch-size 32", **TORCHRUN) as bench:
        assert bench.load().batch_size == 16
        bench.warm_up(Point(64, "as-is"), 1, "search")
        assert (block := bench.run(2)).samples == 128 * block.steps
        assert bench.command(Point(64, "as-is"), 1).endswith("--batch-size 128")


def test_each_rank_has_a_budget_of_its_own_to_the_end(project):
    with project().bench("--late-mib 600", **TORCHRUN) as bench:
        bench.load()
        usual = bench.warm_up(POINT, 1, "search").peak_memory_bytes
        bench.memory_budget = usual + 300 * MIB
        bench.warm_up(Point(32, "as-is"), 1, "search")
        with pytest.raises(Failure, match="rank 1: stopped at") as caught:
            bench.run_to_end(POINT, 1, None, 100)
    assert caught.value.status == "over_budget"


@pytest.mark.parametrize(
    ("kind", "rank"),
    [
        ("oom", 1),
        ("oom", 0),
        ("error", 1),
        ("SIGSEGV", 1),
        ("SIGKILL", 1),
        ("exit", 0),
        ("hang", 1),
    ],
)
def test_a_rank_that_fails_ends_the_trial_and_leaves_no_process(project, kind, rank):
    with project().bench("", **TORCHRUN) as bench:
        bench.close()
        failure, _, alive = inject(bench.session.launcher, kind, rank, 6)
    assert (failure.status, alive) == (FAULTS[kind], [])
    assert ("rank 1" in failure.message) == (rank == 1)


def test_a_job_gives_each_ranks_figures_and_a_command_that_runs(tmp_path):
    root = shutil.copytree(ROOT, tmp_path / "project")
    launcher = [*LAUNCHER, "--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    model = {"source": "script:ddp.py", "launcher": launcher}
    model["argv"] = "--slow-rank 1 --late-mib 100 --samples 2048"
    keys = {"root": root, "dtypes": "as-is", "objective": "throughput", "price_per_hour": 3600}
    report = batchfit.tune(model=model, limits={"max_batch_size": 32}, **keys)
    best, (first, second) = report.recommendation, report.recommendation.ranks
    assert (best.batch_size, best.confirmed, best.setting_counts) == (32, True, "one_rank")
    rates = first.samples_per_second + second.samples_per_second
    assert (rates, best.steps_per_epoch) == (pytest.approx(best.samples_per_second), 32)
    assert first.peak_memory_bytes + 50 * MIB < second.peak_memory_bytes == best.peak_memory_bytes
    assert (first.is_slowest, second.is_slowest) == (False, True)
    assert best.cost_per_run == pytest.approx(best.run_seconds)
    assert "32 x 2 ranks" in str(report)
    resumed = batchfit.tune(resume=report)
    assert (resumed.recommendation.batch_size, len(resumed.recommendation.ranks)) == (32, 2)
    variables = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "GLOO_SOCKET_IFNAME": "lo"}
    assert "steps 96" in subprocess.check_output(best.command, shell=True, env=variables, text=True)


def test_a_larger_batch_is_tested_on_all_ranks(project):
    with project().bench("", **TORCHRUN) as bench:
        bench.varies_rate = True
        bench.load()
        test = TrainingTest(start_samples=32, planned_samples=3200)
        first, second = (list(bench.test_training(POINT, 0.1, test))[-1] for _ in range(2))
    assert first.points[-1].loss < 0.9 * first.start_loss
    assert first.points == second.points


def test_more_ranks_than_there_are_is_an_estimate_of_memory_alone():
    model = {"source": "script:ddp.py", "argv": "--shard --samples 4096"}
    report = batchfit.tune(model=model, root=ROOT, world_size=16, limits={"max_batch_size": 16})
    best = report.recommendation
    assert (best.verdict, best.batch_size) == ("keep", 8)
    assert (best.estimated, best.samples_per_second, best.run_seconds) == (True, None, None)
    assert (best.same_result, best.speedup, best.ranks[0].samples_per_second) == (None,) * 3
    assert "for each of 16 ranks: one rank needs an estimated" in str(report)
    assert best.command.endswith("--batch-size 8")
    assert batchfit.Report.model_validate_json(report.model_dump_json()).recommendation == best


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model.launcher": "torchrun --nproc-per-node gpu"}, "starts no process here"),
        ({"model.launcher": "torchrun --nproc-per-node 4", "world_size": 2}, "remove world_size"),
        ({"model.launcher": "accelerate launch --wrong 1"}, "does not take these flags"),
    ],
)
def test_a_launcher_that_cannot_work_is_refused(project, keys, words):
    with project().bench("", **keys) as bench, pytest.raises(Failure, match=words):
        bench.load()
