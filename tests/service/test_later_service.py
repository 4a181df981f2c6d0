"""Today's clients against a made-up later service, with new keys and values everywhere."""

import asyncio
import http.server
import json
import threading
from datetime import UTC, datetime

import pytest

import batchfit
from batchfit import Spec, SpecError, StoredRecommendation
from batchfit._reports.comparison import compare
from batchfit_cli import main
from batchfit_client import ApiError, AsyncClient, Client, WaitTimeoutError
from made_reports import made_report
from support import run_command

NEW_VALUES = {
    "mode": "generate",
    "objective": "learning",
    "source": "script:train.py",
    "compile": "auto",
    "sampler": "later",
    "runtime": "later",
    "stop_reason": "target_met",
    "origin": "fleet",
    "purpose": "race",
    "bottleneck": "network",
    "verdict": "perhaps",
    "weights": "shared",
    "schema_version": 7,
}


def later(value):
    if isinstance(value, list):
        return list(map(later, value))
    if not isinstance(value, dict):
        return value
    is_record = value and "fp32" not in value
    changed = {key: NEW_VALUES.get(key, later(item)) for key, item in value.items()}
    if "purpose" in value:
        changed |= {"status": "diverged", "options": {"attention": "flash"}}
    return changed | ({"later": {"nested": [None]}} if is_record else {})


REPORT, NOW = made_report(), datetime.now(UTC)
((STORED, DEVICE),) = StoredRecommendation._all_in(REPORT, "a" * 32, NOW)
OPEN = {"id": "a" * 32, "status": "paused", "device": "cuda", "created_at": NOW.isoformat()}
OPEN = later(OPEN | {"spec": REPORT.spec.model_dump(mode="json")})
OPEN["spec"]["dtypes"] = ["fp8"]
OPEN["spec"]["dataset"]["inputs"] = [{"shape": [3], "dtype": "float8", "layout": "packed"}]
ENDED = OPEN | {"status": "succeeded", "report": later(REPORT.model_dump(mode="json"))}
ENDED["recommendation"] = ENDED["report"]["recommendation"]
EVENTS = [
    ("status", json.dumps({"status": "provisioning", "id": "other", "later": 1})),
    ("log", "not JSON"),
    *(("trial", json.dumps(trial)) for trial in ENDED["report"]["trials"]),
    ("end", json.dumps(ENDED)),
]
LISTS = {
    "jobs": [OPEN, ENDED],
    "trials": ENDED["report"]["trials"],
    "recommendations": [later(STORED.model_dump(mode="json"))],
    "comparisons": [later(compare([STORED], {}).model_dump(mode="json"))],
    "devices": [later(DEVICE.model_dump(mode="json"))],
}
PROBLEM = {"code": "later", "detail": "no", "errors": [{"pointer": "/x"}, "?"]}
PROBLEM["reasons"] = [{"code": "later", "message": "too old", "later": 1}]


class LaterService(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.server.agents.add(self.headers["User-Agent"])
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        last, status, kind = self.path.partition("?")[0].split("/")[-1], 200, "application/json"
        if last == "events":
            body = "".join(f"event: {name}\ndata: {data}\n\n" for name, data in EVENTS)
        elif last in ("lookup", "refused"):
            status, kind = (
                404 if last == "lookup" else 451,
                "application/problem+json; charset=utf-8",
            )
            body = json.dumps(PROBLEM)
        elif self.command == "GET" and last in LISTS:
            body = json.dumps({"items": LISTS[last], "total": 1})
        else:
            body = json.dumps(OPEN)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with http.server.HTTPServer(("127.0.0.1", 0), LaterService) as server:
        server.agents = set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
    assert server.agents == {f"batchfit/{batchfit.__version__}"}


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_client_reads_it_all_and_loses_no_descriptor_key(url):
    with Client(url, "token") as client:
        job = client.submit("timm:resnet18")
        assert (job.status, job.spec.mode, job.spec.limits.time) == ("paused", "generate", 600)
        assert job.spec.model_dump(mode="json")["dataset"]["inputs"][0]["layout"] == "packed"
        assert job.spec.model_dump(mode="json")["compile"] == "auto"
        events = list(job.events(30))
        assert (events[0].status, job.id) == ("provisioning", OPEN["id"])
        assert [event.trial for event in events if event.trial] == job.trials() == job.wait().trials
        assert (job.trials()[0].status, job.trials()[0].timings[0].steps) == ("diverged", 1)
        assert (job.report.stop_reason, job.report.workload.weights) == ("target_met", "shared")
        assert client.recommend("timm:resnet18", progress=True).bottleneck == "network"
        assert [found.status for found in client.jobs()] == ["paused", "succeeded"]
        assert next(client.recommendations()).created_at == NOW
        assert next(client.comparisons()).rows[0].result.verdict == "perhaps"
        assert client.devices()[0].name == DEVICE.name
        assert client.lookup_reasons("timm:resnet18")[0].message == "too old"
        with pytest.raises(ApiError) as caught:
            client.job("refused")
        assert (caught.value.status, caught.value.code) == (451, "later")


def test_so_does_the_async_client(url):
    async def use():
        async with AsyncClient(url, "token") as client:
            job = await (await client.job("any")).resume("1m")
            lists = (client.jobs(), client.recommendations(), client.comparisons())
            counts = [len([item async for item in items]) for items in lists]
            best = await client.recommend("timm:resnet18")
            return counts, best.verdict, len(await job.trials()), len(await client.devices())

    assert asyncio.run(use()) == ([2, 1, 1], "perhaps", 5, 1)


def test_so_does_the_command_line(url):
    done = run_command("jobs", "resume", "a" * 32, "--server", url)
    assert (done.returncode, done.stdout.startswith("Use batch size 256")) == (0, True), done.stderr


def test_a_users_descriptor_is_still_checked_even_if_it_came_from_there(url):
    with Client(url, "token") as client, pytest.raises(SpecError, match="later: unknown key"):
        Spec.load(client.job("any").spec)


def test_a_cancel_that_takes_too_long_is_not_bad_input(url, monkeypatch):
    def never_ends(job, timeout):
        raise WaitTimeoutError(job)

    monkeypatch.setattr("batchfit_client.Job.events", never_ends)
    monkeypatch.setattr("sys.argv", ["batchfit", "jobs", "cancel", "a" * 32, "--server", url])
    with pytest.raises(SystemExit) as caught:
        main()
    assert caught.value.code == 1
