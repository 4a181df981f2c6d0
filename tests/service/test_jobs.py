"""Jobs through a real service, its workers and their probes."""

import os
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from batchfit import BatchfitError
from batchfit_client import ApiError, JobFailedError, WaitTimeoutError
from batchfit_service._database import open_database
from batchfit_service._tables import Base
from running_service import serving
from support import REPOSITORY, ZOO, descriptor, eventually, is_running, run_command

_ENDLESS = descriptor("Plain", {"pause": 1}, {"max_batch_size": 65536})


def test_an_answer_is_stored_survives_a_restart_and_goes_stale_with_its_code(tmp_path):
    code = shutil.copytree(ZOO, tmp_path / "code")
    spec = descriptor("Unruly", limits={"max_batch_size": 2}, root=".")
    with serving(tmp_path / "home", "--allow-code", code) as service:
        assert service.client.lookup(spec) is None
        best = service.client.recommend(spec)
        (job,) = service.client.jobs()
        assert (job.status, job.report.origin, job.report.recommendation) == (
            "succeeded",
            "service",
            best,
        )
        assert job.trials() == job.report.trials
        assert "<b>hello</b>" in job.logs()
        assert len(job.logs()) <= 256 * 1024
        libraries = psutil.Process(service.process.pid).memory_maps() if psutil.LINUX else []
        assert not any("torch" in library.path for library in libraries)
    with serving(tmp_path / "home", "--allow-code", code) as service:
        client = service.client
        renamed = spec | {"name": "other", "limits": spec["limits"] | {"time": "1h"}}
        assert client.recommend(renamed).job_id == job.id
        assert [r.job_id for r in client.recommendations(device="cpu", mode="train")] == [job.id]
        assert not list(client.recommendations(model="' OR 1=1 --"))
        assert not list(client.recommendations(device="%"))
        assert client.lookup(spec | {"optimizer": "sgd"}) is None
        assert client.lookup(spec | {"limits": spec["limits"] | {"memory": "100MiB"}}) is None
        with (code / "models.py").open("a") as file:
            file.write("# edited\n")
        assert client.lookup(spec) is None
        client.job(job.id).delete()
        assert not list(client.jobs())
        assert not list(client.recommendations())


def test_jobs_queue_per_device_and_can_be_cancelled(tmp_path):
    with serving(tmp_path, "--allow-code", ZOO) as service:
        first, second = service.client.submit(_ENDLESS), service.client.submit(_ENDLESS)
        unknown = service.client.submit("torchvision:resnet81")
        eventually(first.trials)
        assert [job.reload().status for job in (first, second)] == ["running", "queued"]
        with pytest.raises(WaitTimeoutError):
            first.wait(timeout=0)
        with pytest.raises(ApiError, match="cancel it first"):
            first.delete()
        family = [child.pid for child in psutil.Process(service.process.pid).children(True)]
        assert second.cancel().status == "cancelled"
        with pytest.raises(JobFailedError, match="was cancelled") as caught:
            first.cancel().wait()
        assert caught.value.job.report.trials[0].samples_per_second > 0
        eventually(lambda: not any(map(is_running, family)))
        assert service.client.lookup(_ENDLESS) is None
        with pytest.raises(JobFailedError, match="did you mean resnet18"):
            unknown.wait()
        page = service.http.get("/api/v1/jobs?limit=2").json()
        rest = service.http.get(f"/api/v1/jobs?cursor={page['next_cursor']}").json()
        assert [job["id"] for job in page["items"] + rest["items"]] == [
            unknown.id,
            second.id,
            first.id,
        ]


def test_a_killed_service_leaves_no_process_and_keeps_its_trials_and_its_queue(tmp_path):
    imported = descriptor("OrderedDict")
    with serving(tmp_path, "--allow-code", ZOO) as service:
        running, queued = service.client.submit(_ENDLESS), service.client.submit(imported)
        first_trial = eventually(running.trials)[0]
        family = [child.pid for child in psutil.Process(service.process.pid).children(True)]
        service.process.kill()
        eventually(lambda: not any(map(is_running, family)))
    with serving(tmp_path, "--allow-code", ZOO) as service:
        report = service.client.job(running.id).report
        assert (report.error.code, report.trials[0]) == ("interrupted", first_trial)
        # A name that an allowed file only imports is not allowed code.
        with pytest.raises(JobFailedError, match="definition of OrderedDict is outside"):
            service.client.job(queued.id).wait()


def test_the_migrations_build_the_models_schema_in_wal_mode(tmp_path):
    with open_database(f"sqlite:///{tmp_path}/new.db") as engine, engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        done = run_command("serve", "--port", "0", "--database", tmp_path / "new.db")
        assert (done.returncode, "another service is using" in done.stderr) == (2, True)


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "new.db")) as database:
        database.executescript("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
    with (
        pytest.raises(BatchfitError, match="newer batchfit"),
        open_database(str(tmp_path / "new.db")),
    ):
        pass


def test_the_demo_runs_from_the_wheel_in_another_folder(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "unpacked")
    shutil.copy(REPOSITORY / "examples/demo.py", tmp_path)
    text = (REPOSITORY / "examples/resnet18.yaml").read_text().replace("1m", "10m")
    (tmp_path / "resnet18.yaml").write_text(text + "  max_batch_size: 2\ndtypes: fp32\n")
    environment = {
        "PYTHONPATH": str(tmp_path / "unpacked"),
        "BATCHFIT_HOME": str(tmp_path / "home"),
    }
    demo = [sys.executable, "demo.py", "--port", "0"]
    output = subprocess.check_output(demo, cwd=tmp_path, env=os.environ | environment, text=True)
    assert output.splitlines()[-1].startswith("Use batch size 2 in fp32")
    assert list((tmp_path / "unpacked/batchfit_service/_alembic/versions").glob("0001_*.py"))
