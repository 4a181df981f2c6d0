"""What MindSpore has beyond the contract."""

import subprocess
import sys
from pathlib import Path

import pytest

from backends import CONTRACT, MINDSPORE, probing
from batchfit._search.bench import Point
from batchfit_probe.protocol.messages import Failure

_NAMED = [{"name": "mask", "shape": [1]}, {"name": "values", "shape": [8]}]


@pytest.fixture(scope="module", params=[MINDSPORE])
def probes(request):
    with probing(request.param) as opened:
        yield opened


@pytest.mark.parametrize("is_compiled", [False, True])
def test_named_inputs_go_by_their_names(probes, is_compiled):
    bench = probes.open("Masked", dataset={"inputs": _NAMED, "classes": 4}, compile=is_compiled)
    probes.warm()
    assert bench.run(1).samples == 4


def test_an_own_loss_gets_the_batch_as_it_was_made(probes):
    source = probes.backend.source
    bench = probes.open(dataset={"batch": source("named_batch")}, loss=source("named_loss"))
    probes.warm()
    assert bench.run(1).samples == 4


@pytest.mark.parametrize("kind", ["soft", "binary", "pixels"])
def test_cross_entropy_takes_each_kind_of_target(probes, kind):
    dataset = {"batch": probes.backend.source("labelled"), "args": {"kind": kind}}
    bench = probes.open("head", {"kind": kind}, dataset=dataset, loss="cross_entropy")
    probes.warm()
    bench.check(Point(4, "fp16"), 4)
    assert bench.notes == []


def test_the_training_check_sees_outputs_and_the_real_size(probes, tmp_path):
    bench = probes.open("Recording", {"file": str(log := tmp_path / "steps")})
    bench.check(Point(16, "fp16"), 4)
    assert {"16 float16 False", "8 float32 False"} <= set(log.read_text().splitlines())
    bench = probes.open(args={"quirk": "rounds_away"})
    with pytest.raises(Failure, match="in the outputs"):
        bench.check(Point(4, "fp16"), 4)


def test_cross_entropy_without_targets_is_refused(probes):
    probes.open(dataset={"inputs": "8"}, loss="cross_entropy")
    with pytest.raises(Failure, match="needs targets"):
        probes.warm()


def test_a_pipeline_too_large_to_keep_has_its_own_size(probes):
    bench = probes.open(dataset={"source": probes.backend.source("large_rows")})
    assert (bench.data.size, bench.data.scanned) == (1000, 17)


def test_compile_decides_the_mode_and_a_failed_graph_leaves_the_project_clean(probes, tmp_path):
    bench = probes.open("in_graph_mode", {"log_file": str(log := tmp_path / "steps")})
    probes.warm()
    log.write_text("")
    bench.run(3)
    assert len(log.read_text().splitlines()) == 3
    probes.open(args={"quirk": "broken"}, compile=True)
    with pytest.raises(Failure):
        probes.warm()
    assert not list(CONTRACT.glob("rank_*"))


@pytest.mark.long
def test_gpus_are_listed_measured_and_capped_through_runtime_and_through_hal():
    """Against stand-ins. Replacing a name that the installed MindSpore lacks is an error."""
    script = Path(__file__).with_name("stand_in_mindspore.py")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
