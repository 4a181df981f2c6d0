"""One contract for both executors. `make test-ray` runs Ray's half."""

import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from batchfit_client import InvalidRequestError, JobFailedError
from ray_cluster import running_cluster
from running_service import serving
from support import ENDLESS, ZOO, descriptor, eventually, is_running, stand_in, watched

GPU = "Stand-in A100"


@pytest.fixture(scope="module", params=[
    pytest.param("local", marks=pytest.mark.xdist_group("executor")),
    pytest.param("ray", marks=pytest.mark.ray),
])  # fmt: skip
def service(request, tmp_path_factory):
    base = tmp_path_factory.mktemp("executor")
    with contextlib.ExitStack() as stack:
        options, cluster = ["--allow-code", base], None
        if request.param == "ray":
            cluster = stack.enter_context(running_cluster())
            cluster.add_node(GPU, num_cpus=0)
            options += ["--executor", "ray", "--ray-address", cluster.address]
        running = stack.enter_context(serving(base / "home", *options, STAND_IN_CARD=GPU))
        running.base, running.cluster = base, cluster
        yield running


def test_a_real_project_reaches_the_worker_and_its_trials_stream_back(service):
    root = shutil.copytree(ZOO, service.base / "zoo")
    job = service.client.submit(descriptor("Unruly", limits={"max_batch_size": 2}, root=str(root)))
    streamed = [event.trial for event in job.events(300) if event.trial]
    assert (job.report.error, job.report.origin) == (None, "service")
    assert streamed == job.trials() == job.report.trials
    assert (job.recommendation.confirmed, list(job.report.workload.files)) == (True, ["models.py"])
    assert ("secrets: None <b>hello</b>" in job.logs(), len(job.logs())) == (True, 256 * 1024)
    # The threads that a device is listed with are those that a job gets.
    assert service.client.lookup(job.spec, accept_busy=True).job_id == job.id


def test_all_gives_a_recommendation_for_each_kind_and_a_gpu_is_found_by_name(service):
    job = service.client.submit(stand_in({}, 4, device="all"))
    report = job.wait(300)
    assert {best.device_name for best in report.devices} == {GPU, "Stand-in CPU"}
    assert [trial.number for trial in job.trials()] == list(range(len(report.trials)))
    (comparison,) = service.client.comparisons(job_id=job.id)
    # The CPU is the faster, and ranks last if other tests have kept it busy.
    cpu, gpu = sorted(comparison.rows, key=lambda row: row.result.device)
    assert (cpu.samples_per_second > gpu.samples_per_second, gpu.result.device) == (True, "cuda:0")
    assert (
        service.client.submit(stand_in({}, 1, device="a100")).wait(300).devices[0].device_name
        == GPU
    )
    resumed = job.resume().wait(300)
    assert [t.device for t in resumed.trials if t.resumed] == sorted(
        (t.device for t in report.trials), key="cpu".__eq__
    )
    assert {best.device_name for best in resumed.devices} == {GPU, "Stand-in CPU"}
    with pytest.raises(InvalidRequestError, match=f"no device 'H100'.*{GPU}"):
        service.client.submit(stand_in(device="H100"))


def test_jobs_queue_per_device_and_cancel_ends_the_probe(service):
    spec, log = watched(service.base, ENDLESS)
    first, second = service.client.submit(spec), service.client.submit(spec)
    eventually(first.trials)
    devices = service.http.get("/api/v1/devices?framework=standin").json()["items"]
    assert {d["id"]: (d["running_job"], d["queued_jobs"]) for d in devices} == {
        "cpu": (first.id, [second.id]),
        "cuda:0": (None, []),
    }
    assert second.cancel().status == "cancelled"
    with pytest.raises(JobFailedError, match="was cancelled"):
        first.cancel().wait(60)
    assert first.report.trials[0].samples_per_second > 0
    assert first.recommendation.samples_per_second > 0
    eventually(lambda: not any(map(is_running, log.probes())))


@pytest.mark.parametrize("victim", ["worker", "probe"])
def test_a_killed_process_costs_no_trial(service, victim):
    spec, log = watched(service.base, {"cpu_launch": 150}, 64)
    job = service.client.submit(spec)
    before = eventually(job.trials)
    log.process(victim).kill()
    report = job.wait(300)
    assert (report.trials[: len(before)], report.recommendation.confirmed) == (before, True)
    finished = [trial for trial in report.trials if trial.status != "interrupted"]
    assert {trial.status for trial in finished} <= {"ok", "pruned"}
    assert len(report.trials) - len(finished) <= 1
    searched = [trial.batch_size for trial in finished if trial.purpose == "search"]
    assert len(searched) == len(set(searched))


def test_identical_questions_asked_together_run_once(service):
    spec = stand_in({"cpu_launch": 100}, 4)
    with ThreadPoolExecutor(6) as pool:
        answers = list(
            pool.map(lambda n: service.client.recommend(spec | {"name": f"asker {n}"}), range(6))
        )
    assert len({answer.samples_per_second for answer in answers}) == 1
    assert len(list(service.client.jobs(search="asker"))) == 1


@pytest.mark.parametrize("service", [pytest.param("ray", marks=pytest.mark.ray)], indirect=True)
def test_a_lost_node_resumes_its_job_on_a_like_gpu_and_never_on_another(service, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    cluster = service.cluster

    def add_node(card):
        node = cluster.add_node(card, num_cpus=3)
        eventually(
            lambda: node.node_id[:6] in json.dumps(service.http.get("/api/v1/devices").json()), 300
        )
        return node

    first = add_node("Stand-in H100")
    spec, log = watched(service.base, {"launch": 400}, 64, device="H100")
    job = service.client.submit(spec)
    before = eventually(job.trials)
    # Of the nodes' GPUs, only the one that has the job shows it.
    devices = service.http.get("/api/v1/devices?framework=standin").json()["items"]
    gpus = {device["name"]: device for device in devices if device["kind"] == "cuda"}
    assert [gpus[name]["running_job"] for name in (GPU, "Stand-in H100")] == [None, job.id]
    assert gpus[GPU]["node"] != gpus["Stand-in H100"]["node"]
    # A GPU's job gets the node's threads, and stays below the limit at which Ray kills it.
    inherited = log.process("worker").environ()
    assert (inherited["OMP_NUM_THREADS"], inherited["BATCHFIT_MEMORY_SHARE"]) == ("3", "0.95")
    cluster.ray.remove_node(first, allow_graceful=False)
    assert "no node has cuda (Stand-in H100)" in eventually(lambda: job.reload().detail)
    assert not any(map(is_running, log.probes()))
    second = add_node("Stand-in H100")
    report = job.wait(300)
    assert (report.trials[: len(before)], report.recommendation.confirmed) == (before, True)
    assert {trial.device_name for trial in report.trials} == {"Stand-in H100"}
    cluster.ray.remove_node(second, allow_graceful=False)
