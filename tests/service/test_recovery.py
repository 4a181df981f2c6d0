"""Nothing is lost, whatever happens to the service, its disk or its database."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from batchfit_client import Client, JobFailedError, ServiceUnavailableError
from batchfit_service._running import child
from running_service import serving
from support import COMMAND, ENDLESS, eventually, is_running, stand_in, warnings_of, watched

_SLOW = {"cpu_launch": 150}


@pytest.mark.long
@pytest.mark.parametrize(
    ("database_url", "how"),
    [("sqlite", signal.SIGKILL), ("postgresql", signal.SIGTERM)],
    indirect=["database_url"],
)
def test_a_job_resumes_after_the_service_ends_and_a_waiting_client_reconnects(
    tmp_path, database_url, how
):
    options = ("--allow-code", tmp_path, "--database", database_url)
    spec, log = watched(tmp_path, _SLOW, 64)
    with (
        serving(tmp_path / "home", *options) as service,
        Client(service.url, service.token) as client,
    ):
        job = client.submit(spec)
        events = job.events(300)
        streamed = [next(event.trial for event in events if event.trial)]
        family = [child.pid for child in psutil.Process(service.process.pid).children(True)]
        service.process.send_signal(how)
        assert service.process.wait() == (0 if how == signal.SIGTERM else -how)
        eventually(lambda: not any(map(is_running, (*family, *log.probes()))))
        with serving(tmp_path / "home", *options, port=service.port):
            streamed += [event.trial for event in events if event.trial]
    assert (streamed, job.recommendation.confirmed) == (job.report.trials, True)
    assert [trial.number for trial in streamed] == list(range(len(streamed)))


@pytest.mark.long
def test_two_services_and_a_local_job_never_measure_at_once(tmp_path, database_url):
    options = ("--allow-code", tmp_path, "--database", database_url)
    log = tmp_path / "steps"
    specs = [
        watched(tmp_path, {"cpu_launch": 30, "label": n, "log_file": str(log)}, 4)[0]
        for n in range(4)
    ]
    (tmp_path / "job.json").write_text(json.dumps(specs.pop()))
    with (
        serving(tmp_path / "one", *options) as one,
        serving(tmp_path / "two", *options) as two,
        subprocess.Popen([*COMMAND, "tune", tmp_path / "job.json"]) as local,
    ):
        jobs = [
            service.client.submit(spec)
            for service, spec in zip((one, two, two), specs, strict=True)
        ]
        assert all(one.client.job(job.id).wait(300).recommendation.confirmed for job in jobs)
        # Either service can cancel what the other runs.
        running = one.client.submit(stand_in(ENDLESS, 65536))
        eventually(running.trials)
        with pytest.raises(JobFailedError, match="was cancelled"):
            two.client.job(running.id).cancel().wait(60)
    labels = [line.split()[1] for line in log.read_text().splitlines()]
    turns = [
        label for label, before in zip(labels, [None, *labels], strict=False) if label != before
    ]
    assert (sorted(turns), local.returncode) == (["0", "1", "2", "3"], 0)


def _survives(service, tmp_path, begin, end, words):
    spec, log = watched(tmp_path, _SLOW, 64)
    job = service.client.submit(spec)
    before = eventually(job.trials)
    begin()
    with (
        Client(service.url, service.token, retries=0) as impatient,
        pytest.raises(ServiceUnavailableError, match=words),
    ):
        impatient.submit(stand_in())
    eventually(lambda: service.http.get("/healthz").status_code == 503)
    assert "batchfit_database_up 0.0" in service.http.get("/metrics").text
    # It measures on meanwhile, and its results wait.
    eventually(lambda: not any(map(is_running, log.probes())))
    end()
    report = job.wait(300)
    assert (report.trials[: len(before)], report.recommendation.confirmed) == (before, True)
    assert [found.id for found in service.client.jobs()] == [job.id]
    assert "batchfit_lost_attempts_total 0.0" in service.http.get("/metrics").text


@pytest.mark.skipif(not psutil.LINUX, reason="needs prlimit")
def test_a_full_disk_gives_503_and_then_recovers(tmp_path):
    with serving(tmp_path / "home", "--allow-code", tmp_path, stderr=subprocess.DEVNULL) as service:

        def limit_files(size):
            return lambda: psutil.Process(service.process.pid).rlimit(
                psutil.RLIMIT_FSIZE, (size, -1)
            )

        _survives(service, tmp_path, limit_files(1), limit_files(-1), "disk")


@pytest.mark.long
def test_a_database_outage_gives_503_and_then_recovers(tmp_path, postgres):
    with serving(
        tmp_path / "home", "--allow-code", tmp_path, "--database", postgres.new_database()
    ) as service:
        _survives(service, tmp_path, postgres.stop, postgres.start, "does not answer")


@pytest.mark.long
def test_a_job_whose_device_is_gone_says_so_and_then_fails(tmp_path):
    with serving(tmp_path, STAND_IN_CARD="Stand-in A100") as service:
        job = service.client.submit(stand_in({"launch": 999}, 65536, device="A100"))
        before = eventually(job.trials)
    with serving(tmp_path, "--device-wait", "12s", STAND_IN_CARD="Stand-in H100") as service:
        job = service.client.job(job.id)
        assert "no node has cuda (Stand-in A100)" in eventually(lambda: job.reload().detail)
        with pytest.raises(JobFailedError, match="add such a node"):
            job.wait(60)
    assert (job.report.error.code, job.report.trials[: len(before)]) == ("no_node", before)
    assert {trial.device_name for trial in job.report.trials} == {"Stand-in A100"}


def test_code_that_changes_between_attempts_is_not_served(tmp_path):
    spec, log = watched(tmp_path, _SLOW, 64)
    with serving(tmp_path / "home", "--allow-code", tmp_path) as service:
        job = service.client.submit(spec)
        eventually(job.trials)
        with Path(spec["root"], "model.py").open("a") as file:
            file.write("  # edited")
        log.process("worker").kill()
        assert "code_changed" in warnings_of(job.wait(300))
        assert service.client.lookup(spec) is None


@pytest.mark.long
def test_a_frozen_worker_is_killed_with_its_probe_and_a_quiet_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(child, "SILENT_SECONDS", 4)
    spec, log = watched(tmp_path, {"cpu_launch": 5000}, 1)
    order = {"spec": spec, "device": "cpu", "seconds": 600, "allowed": None, "trials": []}
    worker = child.Child("batchfit_service._running.worker", order | {"log": "", "log_limit": 9})
    with ThreadPoolExecutor() as pool:
        events = pool.submit(list, worker.events())
        try:
            # A whole step has gone by without an event.
            eventually(lambda: log.file.exists() and log.file.read_text().count("\n") > 1)
            log.process("worker").suspend()
            assert events.result(60)[-1] == {"lost": "its worker gave no sign of life for 4 s"}
        finally:
            worker.stop()
    eventually(lambda: not any(map(is_running, log.probes())))


@pytest.mark.long
def test_the_job_of_a_frozen_worker_goes_on_in_another(tmp_path):
    spec, log = watched(tmp_path, _SLOW, 16)
    with serving(tmp_path / "home", "--allow-code", tmp_path) as service:
        job = service.client.submit(spec)
        before = eventually(job.trials)
        log.process("worker").suspend()
        report = job.wait(300)
        assert "batchfit_lost_attempts_total 1.0" in service.http.get("/metrics").text
    assert (report.trials[: len(before)], report.recommendation.confirmed) == (before, True)
