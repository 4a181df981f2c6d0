"""A job that needs several stand-in GPUs holds them all, here and in the service's queue."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchfit import Spec
from batchfit._descriptor.script_processes import EVERY_GPU, gpus_wanted
from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from batchfit._process.pinning import probe_environment
from batchfit_client import InvalidRequestError, NotAllowedError
from running_service import serving
from support import ENDLESS, eventually, stand_in

LIGHTNING = "import lightning\nlightning.Trainer({})"


@pytest.mark.parametrize(
    ("text", "keys", "wanted"),
    [
        ("", {}, 1),
        ("", {"model.launcher": "torchrun --nproc_per_node=4"}, 4),
        ("", {"model.launcher": "torchrun --nproc-per-node gpu"}, EVERY_GPU),
        ("", {"model.launcher": "torchrun --nproc-per-node 4", "world_size": 64}, 1),
        ("", {"model.launcher": "accelerate launch --config_file three.yaml"}, 3),
        ("import torch.multiprocessing as mp\nmp.spawn(print)", {}, EVERY_GPU),
        (LIGHTNING.format(""), {}, EVERY_GPU),
        (LIGHTNING.format(""), {"device": "cuda:1"}, 1),
        (LIGHTNING.format("devices=1"), {}, 1),
    ],
)
def test_the_number_of_gpus_is_known_without_running_anything(tmp_path, text, keys, wanted):
    (tmp_path / "train.py").write_text(text)
    (tmp_path / "three.yaml").write_text("num_processes: 3")
    assert gpus_wanted(Spec.load({"model": "script:train.py", "root": tmp_path}, keys)) == wanted


def test_the_ranks_see_their_gpus_within_the_inherited_mask():
    seen = probe_environment({"CUDA_VISIBLE_DEVICES": "7,5,3,1"}, "cuda:1", 2)
    assert seen["CUDA_VISIBLE_DEVICES"] == "5,3"


def test_local_jobs_that_want_the_same_gpus_take_turns():
    def hold(first, count):
        lock, own = DeviceLock(JobClock(60)), {*range(first, first + count)}
        lock.take(f"cuda:{first}", count)
        assert not own & held
        held.update(own)
        lock.take(f"cuda:{first}", count)
        held.difference_update(own)
        lock.close()

    held, wishes = set(), itertools.islice(itertools.cycle([(0, 2), (1, 2), (0, 3), (2, 1)]), 24)
    with ThreadPoolExecutor(6) as pool:
        for job in [pool.submit(hold, *wish) for wish in wishes]:
            job.result(60)


def test_the_queue_keeps_gpus_for_the_job_that_needs_them_all(tmp_path):
    def several(launcher):
        model = {"source": "script:train.py", "launcher": launcher}
        return {"model": model, "framework": "standin", "device": "gpu"}

    (tmp_path / "train.py").write_text("print()")
    cards = {"STAND_IN_CARD": "Stand-in A100", "STAND_IN_CARDS": "2"}
    with serving(tmp_path / "home", "--allow-code", tmp_path, **cards) as service:
        submit = service.client.submit
        with pytest.raises(InvalidRequestError, match="starts 3 processes, and a node has 2"):
            submit(several("torchrun --nproc-per-node 3"))
        with pytest.raises(NotAllowedError, match="not under an --allow-code folder"):
            submit(several("accelerate launch --config_file /etc/passwd"))
        first = submit(stand_in(ENDLESS | {"launch": 400}, 65536, device="cuda:1"))
        eventually(lambda: first.reload().status == "running")
        both = submit(several("torchrun --nproc-per-node 2"))
        last = submit(stand_in({}, 1, device="cuda:0"))
        eventually(first.trials)
        assert (both.reload().status, last.reload().status) == ("queued", "queued")
        first.cancel()
        last.wait(120)
        records = [service.http.get(f"/api/v1/jobs/{job.id}").json() for job in (both, last)]
        assert records[0]["finished_at"] <= records[1]["started_at"]
