"""The two clients and the commands that use them."""

import asyncio
import csv
import http.server
import inspect
import io
import json
import os
import signal
import subprocess
import threading

import pytest

import batchfit_client
from batchfit import BatchfitError, Report, Spec, SpecError
from batchfit_client import AsyncClient, AsyncJob, Client, Job
from kinds_of_report import race_report
from made_reports import made_report
from running_service import serving
from support import COMMAND, ENDLESS, eventually, run_command, stand_in

pytestmark = pytest.mark.xdist_group("clients")
_QUICK = ("standin:model", "--max-batch-size", 4, "--device", "cpu")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("clients")) as running:
        running.environment = os.environ | {"BATCHFIT_HOME": str(running.home)}
        running.run = lambda *arguments: run_command(*arguments, env=running.environment)
        yield running


def test_the_async_client_has_every_method_with_the_same_arguments():
    def surface(kind):
        methods = inspect.getmembers(kind, inspect.isfunction)
        return {
            name: list(inspect.signature(m).parameters) for name, m in methods if name[0] != "_"
        }

    assert (surface(AsyncClient), surface(AsyncJob)) == (surface(Client), surface(Job))


def test_the_async_client_runs_a_job(service, capfd):
    async def use():
        async with AsyncClient(service.url, service.token) as client:
            job = await client.submit(stand_in({}, 2, name="awaited"))
            report = await job.wait(120, progress=True)
            assert [
                event.trial async for event in job.events() if event.trial
            ] == await job.trials()
            assert [found.id async for found in client.jobs(search="awaited")] == [job.id]
            endless = await client.submit(stand_in(ENDLESS, 65536))
            with pytest.raises(batchfit_client.WaitTimeoutError):
                await endless.wait(1)
            with pytest.raises(batchfit_client.JobFailedError) as caught:
                await (await endless.cancel()).wait(60)
            assert caught.value.job is endless
            await job.delete()
            with pytest.raises(batchfit_client.NotFoundError):
                await job.logs()
            return report

    assert asyncio.run(use()).recommendation.confirmed
    assert "trial 0: batch 1 fp32, ok" in capfd.readouterr().err


def test_a_submission_whose_answer_is_lost_is_retried_and_makes_one_job(service):
    attempts = []

    class LosesTheFirstAnswer(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            headers = {"Idempotency-Key": self.headers["Idempotency-Key"]}
            attempts.append(answer := service.http.post(self.path, content=body, headers=headers))
            if len(attempts) > 1:
                self.send_response(503 if len(attempts) == 2 else answer.status_code)
                self.end_headers()
                self.wfile.write(answer.content)

    with http.server.HTTPServer(("127.0.0.1", 0), LosesTheFirstAnswer) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        job = Client(f"127.0.0.1:{proxy.server_port}", "token").submit(
            stand_in({}, 1, name="retried")
        )
        proxy.shutdown()
    assert (len(attempts), [found.id for found in service.client.jobs(search="retried")]) == (
        3,
        [job.id],
    )


def test_lists_page_themselves_and_errors_name_their_keys(service):
    made = [
        service.client.publish(made_report(f"paged {n}", model="timm:paged")).id for n in range(55)
    ]
    assert [job.id for job in service.client.jobs(search="paged")] == made[::-1]
    assert [stored.job_id for stored in service.client.recommendations(model="timm:paged")] == made[
        ::-1
    ]
    with pytest.raises(batchfit_client.InvalidRequestError) as caught:
        service.client.submit(stand_in(device="H100"))
    assert caught.value.problems[0][0] == "device"
    with pytest.raises(BatchfitError, match="no service's address"):
        Client("ftp://host")


@pytest.mark.parametrize(
    ("key", "ask"),
    [
        ("search", lambda client, text: list(client.jobs(search=text))),
        ("price", lambda client, text: client.comparisons(prices={text: 1})),
        ("job_id", lambda client, text: client.job(text)),
    ],
)
def test_a_value_that_is_not_utf8_is_refused_by_its_key(service, key, ask):
    with pytest.raises(SpecError, match=rf"{key}: 'm\\xe9.* not UTF-8"):
        ask(service.client, "m\udce9")


def test_a_working_folder_that_is_not_utf8_is_named(service, tmp_path, monkeypatch):
    try:
        (folder := tmp_path / "caf\udce9").mkdir()
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    monkeypatch.chdir(folder)
    for ask in (service.client.submit, service.client.lookup):
        with pytest.raises(SpecError, match=r"root: .*caf\\xe9' holds a byte that is not UTF-8"):
            ask("script:train.py")


def test_a_running_job_names_its_phase_and_the_time_left(service, capsys):
    job = service.client.submit(stand_in(ENDLESS, 65536))
    eventually(lambda: "left" in (job.reload().progress or ""))
    assert job.progress.startswith("exploring, about ")
    with pytest.raises(batchfit_client.WaitTimeoutError):
        job.wait(2, progress=True)
    assert "exploring, about " in capsys.readouterr().err
    list(job.cancel().events(60))
    assert job.reload().progress is None


def test_events_resume_after_the_last_id(service):
    job = service.client.publish(made_report())
    text = service.http.get(f"/api/v1/jobs/{job.id}/events", headers={"Last-Event-ID": "2"}).text
    kept = [line for line in text.splitlines() if line.startswith(("id:", "event: end"))]
    assert kept == ["id: 3", "id: 4", "event: end"]


def test_a_laptop_publishes_and_the_team_lists_and_shows(service, tmp_path):
    name = '=HYPERLINK("x") [bold]|\x1b[2J'
    done = service.run(
        "tune",
        *_QUICK,
        "--set",
        f"name={json.dumps(name)}",
        "--publish",
        service.url,
        "--format",
        "csv",
    )
    job_id = done.stderr.split("/")[-1].strip()
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert (done.returncode, rows[0]["name"], rows[0]["batch_size"]) == (0, f"'{name}", "1")
    served = service.http.get(f"/api/v1/jobs/{job_id}/trials", headers={"Accept": "text/csv"})
    assert served.text.splitlines() == done.stdout.splitlines()
    listed = service.run("jobs", "list", "--limit", 1).stdout.splitlines()
    assert listed[2].startswith(f'{job_id[:8]}  succeeded  =HYPERLINK("x") [bold]|?[2J')
    shown = service.run(
        "jobs", "show", job_id[:8], "--format", "markdown", "--html", tmp_path / "page.html"
    )
    assert shown.stdout.startswith('## =HYPERLINK("x") \\[bold\\]\\|?\\[2J\n\n**Use batch size')
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    assert (
        json.loads(service.run("jobs", "show", job_id, "--json").stdout)["report"]["origin"]
        == "published"
    )


def test_a_wrong_service_shows_before_anything_is_measured(service):
    done = run_command("tune", *_QUICK, "--publish", service.url)
    assert (done.returncode, done.stdout, "did not accept the token" in done.stderr) == (
        2,
        "",
        True,
    )


def test_tune_runs_on_a_server_and_ctrl_c_keeps_what_was_measured(service):
    command = [
        *COMMAND,
        "tune",
        "standin:model",
        "--set",
        "model.args.cpu_launch=999",
        "--server",
        service.url,
        "--json",
    ]
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": service.environment,
    }
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, **options) as tuner:
        next(line for line in tuner.stderr if line.startswith("trial 0"))
        tuner.send_signal(signal.SIGINT)
        report = Report.model_validate_json(tuner.communicate()[0])
    assert (tuner.returncode, report.status, report.origin) == (130, "cancelled", "service")
    assert report.trials


def test_jobs_cancel(service):
    job = service.client.submit(stand_in(ENDLESS, 65536))
    eventually(job.trials)
    assert "is running" in service.run("jobs", "show", job.id).stdout
    assert service.run("jobs", "cancel", job.id[:6]).stdout == f"job {job.id} cancelled\n"


def test_compare_ranks_stored_results_and_files_by_speed_and_cost(service, tmp_path):
    gpus = {"NVIDIA H100": 3000, "NVIDIA A100": 2000, "GeForce RTX 4090": 1000, "Unpriced": 500}
    reports = [
        made_report(card=card, rate=rate, model="timm:compared") for card, rate in gpus.items()
    ]
    for index, report in enumerate(
        [*reports, made_report(card="NVIDIA A100", rate=1, model="timm:compared")]
    ):
        service.client.publish(report)
        (tmp_path / f"{index}.json").write_text(report.model_dump_json())
    prices = (
        "--price",
        "H100=10.8",
        "--price",
        "a100=3.6",
        "--purchase-price",
        "RTX 4090=8766",
        "--years",
        1,
    )
    for sources in (["timm:compared"], sorted(tmp_path.glob("*.json"))):
        (comparison,) = json.loads(service.run("compare", *sources, *prices, "--json").stdout)
        rows = comparison["rows"]
        assert [(row["result"]["device_name"], row["rank_by_cost"]) for row in rows] == list(
            zip(gpus, (3, 2, 1, None), strict=True)
        )
        assert rows[0]["cost_per_million_samples"] == pytest.approx(1)
    assert "GeForce RTX 4090" in service.run("compare", "timm:compared").stdout
    assert [
        service.run("compare", *bad).returncode for bad in (["timm:none"], ["--price", "A100"])
    ] == [1, 2]


@pytest.mark.long
def test_compare_and_diff_take_ids_and_names_and_the_list_marks_doubts(service):
    reports = [
        made_report("nightly: b", "GPU A", 1000, "timm:named"),
        made_report("nightly: b", "GPU B", 2000, "timm:named", confirmed=False, quiet=False),
        made_report("nightly: b", "GPU A", 500, "timm:named"),
    ]
    ids = [service.client.publish(report).id[:8] for report in reports]
    for sources in (["nightly: b"], ids):
        done = service.run("compare", *sources, "--json")
        (comparison,) = json.loads(done.stdout)
        # The faster result is unconfirmed, so it ranks last.
        assert [row["samples_per_second"] for row in comparison["rows"]] == [1000, 2000]
    assert done.stderr.startswith(f"{ids[2]} is left out")
    done = service.run("diff", ids[0], ids[2], "--json")
    assert (done.returncode, json.loads(done.stdout)["changes"][0]["change"]) == (1, -0.5)
    listed = service.run("jobs", "list", "--search", "timm:named").stdout.splitlines()
    assert listed[2].endswith("3.00 GiB")
    assert listed[3].endswith("3.00 GiB  unconfirmed, busy device")


def test_a_race_does_not_displace_its_devices_throughput_result(service):
    race = race_report("raced")
    slower = made_report(rate=race.recommendation.samples_per_second / 2)
    keys = {"objective": "throughput", "baseline.learning_rate": None}
    slower = slower._replace(spec=Spec.load(race.spec, keys))
    first, later = (service.client.publish(report) for report in (slower, race))
    (comparison,) = service.client.comparisons(job_id=later.id)
    assert [row.result.job_id for row in comparison.rows] == [first.id]


@pytest.mark.long
def test_the_list_gives_the_rate_with_the_loader(service):
    loader = {"workers": 2, "samples_per_second": 1200}
    service.client.publish(made_report("waits for data", rate=9000, loader=loader))
    listed = service.run("jobs", "list", "--search", "waits for data").stdout
    assert listed.endswith("1,200 end to end\n")


def test_no_reply_depends_on_who_asks(service):
    script = Spec.load({"name": "any caller", "model": "script:train.py"})
    report = made_report(options={"compile": True})._replace(spec=script)
    job = service.client.publish(report)
    for route in ("jobs?search=any+caller", "recommendations?name=any+caller", f"jobs/{job.id}"):
        agents = ("python-httpx2/2.18.0", "curl/8", "")
        (text,) = {
            service.http.get(f"/api/v1/{route}", headers={"User-Agent": agent}).text
            for agent in agents
        }
        assert job.id in text
    assert job.reload()._state.submitted_by.startswith("batchfit/")
