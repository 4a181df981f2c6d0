"""What whoever runs the service relies on."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from batchfit._reports.files import read_report
from batchfit_client import Client, NotAllowedError, QueueFullError
from made_reports import made_report
from running_service import serving
from support import COMMAND, ENDLESS, eventually, need, run_command, stand_in, watched

pytestmark = pytest.mark.xdist_group("operations")
_TOKENS = {
    "BATCHFIT_TOKEN": "full-token-0123456789",
    "BATCHFIT_VIEWER_TOKEN": "viewer-token-0123456789",
}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    base = tmp_path_factory.mktemp("operations")
    options = (
        "--allow-code",
        base,
        "--max-queue",
        1,
        "--log-format",
        "json",
        "--allowed-host",
        "tune.example",
    )
    variables = _TOKENS | {"BATCHFIT_DATABASE": str(base / "elsewhere.db")}
    with (
        (base / "log").open("w") as log,
        serving(base, *options, stderr=log, **variables) as running,
    ):
        yield running


def test_the_queue_is_bounded_and_a_job_shows_in_metrics_and_logs_but_sees_no_secret(service):
    spec, log = watched(service.home, ENDLESS)
    running = service.client.submit(spec)
    eventually(running.trials)
    queued, refused = service.client.submit(spec), service.http.post("/api/v1/jobs", json=spec)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "30")
    with Client(service.url, service.token, retries=0) as client, pytest.raises(QueueFullError):
        client.submit(spec)
    for process in (log.process("worker"), log.process("probe")):
        assert not {*_TOKENS, "BATCHFIT_DATABASE"} & set(process.environ())
    metrics = service.http.get("/metrics").text
    for line in (
        'jobs{status="queued"} 1.0',
        'trials_total{status="ok"}',
        'route="/api/v1/jobs",status="429"',
    ):
        assert line in metrics
    queued.cancel(), list(running.cancel().events(60))
    service.http.get("/", params={"token": service.token})
    text = eventually(
        lambda: "cancelled" in (found := (service.home / "log").read_text()) and found
    )
    assert [entry["job_id"] for entry in map(json.loads, text.splitlines())] == [running.id] * 2
    assert ("0123456789" in text, service.link) == (False, service.url)


def test_a_viewer_reads_everything_and_changes_nothing(service):
    job = service.client.publish(made_report())
    with Client(service.url, _TOKENS["BATCHFIT_VIEWER_TOKEN"]) as viewer:
        seen = viewer.job(job.id)
        assert (seen.trials(), viewer.lookup(stand_in())) == (job.report.trials, None)
        for change in (
            seen.cancel,
            seen.delete,
            lambda: viewer.submit(stand_in()),
            lambda: viewer.publish(job.report),
        ):
            with pytest.raises(NotAllowedError, match="may only read"):
                change()


def test_a_cookie_alone_changes_nothing_and_is_secure_behind_tls(service):
    proxied = {"Host": "tune.example", "X-Forwarded-Proto": "https"}
    with httpx2.Client(base_url=service.url, headers=proxied, trust_env=False) as http:
        assert http.get("/", params={"token": "wrong"}).status_code == 401
        signed = http.get("/", params={"token": service.token})
        cookie, *flags = signed.headers["set-cookie"].split("; ")
        assert ({"HttpOnly", "SameSite=lax", "Secure"} <= set(flags), service.token in cookie) == (
            True,
            False,
        )
        secret = {"X-Batchfit-Secret": signed.headers["location"].removeprefix("/#secret=")}
        ours, other_port = ({"Origin": f"https://tune.example{port}"} for port in ("", ":8888"))

        def status(method, headers, cookie=cookie):
            return http.request(
                method, "/api/v1/jobs/none", headers=headers | {"Cookie": cookie}
            ).status_code

        assert [status("GET", h) for h in ({}, ours, other_port)] == [404, 404, 403]
        assert [
            status("DELETE", h) for h in (ours | secret, ours, secret, other_port | secret)
        ] == [404, 403, 403, 403]
        assert status("GET", {}, cookie.replace("=", "=0", 1)) == 401
        # An old link is no error while signed in, and a whole link may be pasted as the token.
        assert http.get("/?token=old", headers={"Cookie": cookie}).status_code == 303
        pasted = {"token": f" {service.url}/?token={service.token}"}
        other = http.post("/", data=pasted, headers=ours).headers["set-cookie"].partition(";")[0]
        assert http.post("/sign-out", headers=ours | {"Cookie": cookie}).status_code == 303
        assert (status("GET", {}), status("GET", {}, other)) == (401, 404)
        assert http.get("/healthz", headers={"Host": "other.example"}).status_code == 400


@pytest.mark.long
@pytest.mark.parametrize("how", ["terminate", "kill"])
def test_a_second_service_on_the_same_home_does_not_hide_the_first(service, monkeypatch, how):
    monkeypatch.setenv("BATCHFIT_HOME", str(service.home))
    (service.home / "token").write_text(service.token)
    with serving(service.home) as second:
        assert Client().url == second.url
        assert list(Client(service.url).jobs(search="nothing")) == []
        getattr(second.process, how)()
    assert Client().url == service.url


@pytest.mark.long
@pytest.mark.parametrize(("output", "status"), [("2>&1 | true", 0), ("> /dev/full", 2)])
def test_an_output_that_cannot_be_written_loses_nothing(service, tmp_path, output, status):
    need(Path("/dev/full").exists(), "/dev/full")
    words = "tune standin:model --device cpu --max-batch-size 1 --html r.html"
    words += f" --set name=kept{status}"
    line = f"{shlex.join(COMMAND)} {words} --publish {service.url} {output}"
    variables = os.environ | {"BATCHFIT_TOKEN": service.token, "BATCHFIT_HOME": str(tmp_path)}
    done = subprocess.run(
        ["bash", "-c", line], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    (job,), (kept,) = service.client.jobs(search=f"kept{status}"), tmp_path.glob("reports/*.json")
    assert job.report.trials == read_report(kept).trials
    assert f"kept{status}" in (tmp_path / "r.html").read_text()
    assert (done.returncode, "Traceback" in done.stderr) == (status, False)
    assert (str(kept) in done.stderr and "No space left" in done.stderr) == bool(status)
    line = f"{shlex.join(COMMAND)} jobs show {job.id} --server {service.url} {output}"
    shown = subprocess.run(["bash", "-c", line], env=variables, capture_output=True, text=True)
    assert (shown.returncode, "Traceback" in shown.stderr) == (status, False)
    deleted = run_command("jobs", "delete", job.id[:8], "--server", service.url, env=variables)
    assert (deleted.returncode, list(service.client.jobs(search=job.id))) == (0, [])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--database", "mysql://host/name"], "SQLite file or PostgreSQL"),
        (
            ["--database", "postgresql://me:hunter2@127.0.0.1:1/jobs"],
            "jobs on 127.0.0.1 cannot be opened",
        ),
        (["--ray-address", "auto"], "needs --executor ray"),
    ],
)
def test_bad_settings_give_one_clear_line(options, words):
    done = run_command("serve", "--port", 0, *options)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, words in line, "hunter2" in line) == (2, True, False)


@pytest.mark.long
def test_schemathesis_finds_no_server_error(tmp_path, postgres):
    """PostgreSQL refuses more values than SQLite does."""
    database_url = postgres.new_database()
    # Without a network no generated name can start a download.
    with serving(tmp_path, "--database", database_url, HF_HUB_OFFLINE="1") as service:
        service.client.publish(made_report())
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{service.url}/openapi.json",
        ]
        command += [
            "--header",
            f"Authorization: Bearer {service.token}",
            "--checks",
            "not_a_server_error",
        ]
        command += [
            "--seed",
            "1",
            "--max-examples",
            "15",
            "--phases",
            "examples,fuzzing",
            "--request-timeout",
            "90",
        ]
        done = subprocess.run(
            [*command, "--suppress-health-check", "all"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        assert 'status="500"' not in service.http.get("/metrics").text
