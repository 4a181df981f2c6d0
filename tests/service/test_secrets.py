"""A script's secrets reach its worker, and nothing that the service keeps or sends."""

import contextlib
import json
import shlex
import shutil
import sqlite3

import pytest
from sqlalchemy import MetaData

from batchfit import Spec
from batchfit._records.fingerprint import workload_id
from batchfit._secrets.finding import MASK
from batchfit._secrets.sealing import KEY_FILE
from batchfit_client import InvalidRequestError, NotAllowedError
from batchfit_service._running.scheduler import Scheduler
from batchfit_service._settings import Settings
from batchfit_service._storage.database import open_database
from batchfit_service._storage.jobs import Jobs
from batchfit_service._storage.needs import Need
from batchfit_service._storage.paging import Listing
from batchfit_service._storage.queue import Queue
from batchfit_service._storage.results import Results
from ray_cluster import running_cluster
from running_service import serving
from secret_jobs import ARGV, NEW_ARGV, PASSWORD, leaking_files, leaks, script_job
from stored_databases import restore, stored_reports
from support import REPOSITORY, run_command

STORED = REPOSITORY / "tests/second_release/stored"
NEED = Need("cpu", "CPU", "torch")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def _everything_in(engine):
    (tables := MetaData()).reflect(engine)
    with engine.connect() as connection:
        return repr([connection.execute(table.select()).all() for table in tables.sorted_tables])


def _claim(engine):
    queue = Queue(engine)
    return queue.claim(queue.open_runs()[0], "lane", "me")


def test_a_queued_job_keeps_its_secrets_encrypted_until_it_is_deleted(database_url, home, tmp_path):
    with open_database(database_url) as engine:
        job = Jobs(engine).add(Spec.load(script_job(tmp_path)), [NEED])
    with open_database(database_url) as engine:
        (run,) = Queue(engine).open_runs()
        assert leaks(_everything_in(engine) + job.model_dump_json()) == []
        claim = _claim(engine)
        assert claim.spec.model.argv == ARGV
        Queue(engine).finish(claim.run, None)
        assert run.sealed_argv in _everything_in(engine)
        Jobs(engine).delete(job.id)
        assert run.sealed_argv not in _everything_in(engine)


def test_a_service_without_the_key_leaves_the_job_to_another_and_then_says_why(home, tmp_path):
    with open_database(str(tmp_path / "jobs.db")) as engine:
        job = Jobs(engine).add(Spec.load(script_job(tmp_path)), [NEED])
        (home / KEY_FILE).unlink()
        # It has no executor, so it would fail if it tried to place the job.
        settings = Settings("", 0, "", [], [], None, 1, 0)
        Scheduler(Queue(engine), None, settings, None)._dispatch()
        assert Jobs(engine).get(job.id).status == "queued"
        assert _claim(engine) is None
        error = Jobs(engine).get(job.id).error
        assert (error.code, KEY_FILE in error.message) == ("secret_unavailable", True)


def test_the_migration_masks_what_is_stored_and_a_queued_job_still_runs(database_url, home):
    restore(STORED / "database.sql", database_url)
    reports = stored_reports(STORED / "database.sql")
    with open_database(database_url) as engine:
        stored, jobs = _everything_in(engine), Jobs(engine)
        assert leaks(stored) == []
        scripts = jobs.list(Listing("train.py"), False).items
        queued, published, crashed, answered = scripts
        assert (_claim(engine).spec.model.argv, queued.status) == (ARGV, "queued")
        assert f"cannot reach postgresql://u:{MASK}@db.invalid/x" in crashed.error.message
        assert f"'hub_token': '{MASK}'" in jobs.log(answered.id)
        assert jobs.with_secrets(answered.spec, answered).model.argv == ARGV
        assert jobs.with_secrets(published.spec, published) == published.spec
        (answer,) = Results(engine).list(Listing("train.py")).items
        assert answer.workload_id == workload_id(answered.spec, answered.report.workload)
        assert reports[answered.id]["fingerprint"] not in stored


def test_neither_the_migrated_file_nor_its_backup_holds_a_secret(home, tmp_path):
    restore(STORED / "database.sql", url := f"sqlite:///{tmp_path}/jobs.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "jobs.db")) as old, old:
        old.executescript("PRAGMA secure_delete = OFF; PRAGMA foreign_keys = ON")
        old.execute("DELETE FROM jobs WHERE status = 'failed'")
    assert leaking_files(tmp_path) == ["jobs.db"]
    with open_database(url):
        assert leaking_files(tmp_path) == []
    with contextlib.closing(sqlite3.connect(tmp_path / "jobs.db.schema-0003.bak")) as backup:
        counts = "SELECT version_num, (SELECT count(*) FROM jobs) FROM alembic_version"
        assert backup.execute(counts).fetchall() == [("0003", 5)]


def _replies(service, *job_ids):
    routes = ["jobs", "jobs?brief=true", "recommendations", "comparisons"]
    for job_id in job_ids:
        ends = ("", "/trials", "/trials?format=csv", "/events", "/logs", "/snippets", "/serving")
        routes += [f"jobs/{job_id}{end}" for end in ends]
        routes += [f"../../views/jobs/{job_id}", f"../../views/comparison?job={job_id}"]
    return "".join(service.http.get(f"/api/v1/{route}").raise_for_status().text for route in routes)


@pytest.mark.long
def test_a_job_runs_resumes_and_is_looked_up_and_no_reply_or_file_has_its_secrets(home, tmp_path):
    spec = script_job(root := tmp_path / "project")
    with (tmp_path / "service.log").open("w") as log:
        with serving(home, "--allow-code", root, stderr=log) as service:
            job_id = service.client.submit(spec).id
        with serving(home, "--allow-code", root, stderr=log) as service:
            client = service.client
            assert f"--hub-token {MASK}" in client.job(job_id).wait(300).recommendation.command
            assert f"in pieces: {MASK}\n" in client.job(job_id).logs()

            rotated = script_job(root, argv=NEW_ARGV)
            assert shlex.join(NEW_ARGV) in client.lookup(rotated, accept_busy=True).command
            line = ["lookup", "train.py", "--accept-busy", "--device", "cpu"]
            line += ["--min-batch-size", 16, "--max-batch-size", 16]
            assert shlex.join(ARGV) in run_command(*line, "--", *ARGV, cwd=root).stdout
            as_json = run_command(*line, "--json", "--", *ARGV, cwd=root).stdout
            (reason,) = client.lookup_reasons(script_job(root, "--epochs", "1"))
            assert (json.loads(as_json)["job_id"], reason.key) == (job_id, "model.argv")

            resumed = client.resume(job_id)
            assert resumed.wait(300).recommendation.confirmed
            done = run_command("jobs", "resume", job_id, "--", *NEW_ARGV)
            assert shlex.join(NEW_ARGV) in done.stdout, done.stderr

            edited = client.job(job_id).spec.model_dump(mode="json")
            edited["model"]["argv"] += ["--crash", "1"]
            sent = service.http.post(f"/api/v1/jobs?secrets_from={job_id}", json=edited).json()
            list((crashed := client.job(sent["id"])).events(300))
            assert f"cannot reach postgresql://u:{MASK}@" in crashed.report.error.message

            replies = _replies(service, job_id, resumed.id, crashed.id)
            assert leaks(replies + as_json + str(reason)) == []
    assert leaking_files(tmp_path) == []


@pytest.mark.long
def test_no_descriptor_gets_another_jobs_secrets_and_no_refusal_quotes_one(home, tmp_path):
    spec = script_job(root := tmp_path / "project", "--crash", "1")
    shutil.copy(root / "train.py", root / "other.py")
    with serving(home, "--allow-code", root) as service:
        client = service.client
        list((job := client.submit(spec).cancel()).events(60))
        masked = job.spec.model_dump(mode="json")
        with pytest.raises(InvalidRequestError, match="write the value in its place"):
            client.submit(masked)
        for change in ({"source": "script:other.py"}, {"argv": ["--crash", MASK]}):
            edited = masked | {"model": masked["model"] | change}
            refused = service.http.post(f"/api/v1/jobs?secrets_from={job.id}", json=edited)
            assert refused.json()["errors"][0]["key"] == "model.argv"
        with pytest.raises(InvalidRequestError, match="jobs resume ID -- ARGS"):
            client.publish(job.report).resume()
        with pytest.raises(NotAllowedError, match=MASK) as caught:
            client.submit(script_job(root, argv=["--password", f"a,/{PASSWORD}"]))
        with pytest.raises(NotAllowedError, match=f"python --password {MASK}"):
            client.submit(spec | {"interpreter": f"python --password {PASSWORD}"})

        old = service.http.post(
            "/api/v1/reports", content=(STORED / "report_script.json").read_text()
        )
        assert leaks(f"{caught.value}{old.text}{_replies(service, old.json()['id'])}") == []
    assert leaking_files(home) == []


@pytest.mark.ray
def test_a_node_gets_the_secrets_and_its_log_comes_back_masked(home, tmp_path):
    spec = script_job(root := tmp_path / "project")
    with running_cluster() as cluster:
        cluster.add_node("Stand-in A100", num_cpus=1)
        options = ("--allow-code", root, "--executor", "ray", "--ray-address", cluster.address)
        with serving(home, *options) as service:
            job = service.client.submit(spec)
            assert shlex.join(ARGV) in job.wait(300).recommendation.command
            assert service.client.lookup(spec, accept_busy=True).job_id == job.id
            assert (MASK in job.logs(), leaks(_replies(service, job.id))) == (True, [])
    assert leaking_files(tmp_path) == []
