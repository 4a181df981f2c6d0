"""The first release's client, in a process of its own, against today's service."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import httpx2
import pytest

from batchfit import Report
from made_reports import made_report
from running_service import serving
from support import REPOSITORY, eventually, stand_in

pytestmark = pytest.mark.xdist_group("old client")
RELEASE = REPOSITORY / "tests/first_release"
CARD = "Stand-in A100"
LATER_KEYS = {
    "options": ["compile"],
    "model": {"adapter": None},
    "dataset": {"new_tokens": 128, "inputs": [{"shape": [3], "layout": "packed"}]},
    "baseline": {"learning_rate": 3e-4},
    "limits": {"power": None},
}
LATER_VALUES = [
    {"mode": "generate"},
    {"objective": "learning"},
    {"model": {"source": "script:train.py", "argv": ["--bs", "{batch_size}"]}},
    {"model": {"task": "later"}},
    {"dataset": {"source": "parquet:data"}},
    {"dataset": {"inputs": [{"shape": [3], "dtype": "float8"}]}},
    {"compile": "auto"},
    {"dtypes": ["fp32", "fp8"]},
    {"baseline": {"dtype": "fp8"}},
    *({key: "later"} for key in ("sampler", "framework", "runtime", "loss", "optimizer")),
]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("old"), STAND_IN_CARD=CARD) as running:
        yield running


def old_client(service, plugins=None, **order):
    path = os.pathsep.join(map(str, filter(None, (RELEASE / "client", plugins))))
    variables = {"PYTHONPATH": path, "BATCHFIT_URL": service.url, "BATCHFIT_TOKEN": service.token}
    done = subprocess.run(
        [sys.executable, RELEASE / "use_client.py"],
        input=json.dumps(order),
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def old_http(service):
    headers = {"Authorization": f"Bearer {service.token}"}
    return httpx2.Client(base_url=f"{service.url}/api/v1", headers=headers, trust_env=False)


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


def plant(service, name, spec=(), answer=(), report=(), trials=(), made=None):
    """An ended job as a later service would have stored it."""
    job_id = service.client.publish(made or made_report(name, model=f"timm:{name}")).id
    spec, answer = dict(spec), dict(answer)
    with closing(sqlite3.connect(service.home / "batchfit.db", 30)) as database, database:

        def change(table, column, where, news):
            (text,) = database.execute(f"SELECT {column} FROM {table} WHERE {where}").fetchone()
            changed = merged(json.loads(text), news)
            database.execute(
                f"UPDATE {table} SET {column} = ? WHERE {where}", [json.dumps(changed)]
            )
            return changed

        job, own = f"id = '{job_id}'", f"job_id = '{job_id}'"
        news = [*trials, *[{}] * (5 - len(trials))]
        trials = [change("trials", "record", f"{own} AND number = {n}", news[n]) for n in range(5)]
        best = change("jobs", "outcome", job, {"recommendation": answer})["recommendation"]
        parts = {"spec": spec, "recommendation": best, "devices": [best], "trials": trials}
        change("jobs", "spec", job, spec)
        change("jobs", "report", job, parts | dict(report))
        change("recommendations", "record", own, answer)
    return job_id


@pytest.fixture(scope="module")
def planted(service):
    figure = {"step_ms": {"value": 1, "basis": "simulated"}}
    readable = plant(
        service,
        "readable",
        LATER_KEYS,
        {"bottleneck": "network", "rule_of_thumb": figure, "first_token_ms": 1},
        {"stop_reason": "target_met", "origin": "fleet", "workload": {"weights": "shared"}},
        [
            {"status": "interrupted", "message": "time ran out"},
            {"purpose": "comparison"},
            {"purpose": "recheck"},
            {"options": {"compile": True}},
        ],
    )
    hidden = [plant(service, f"later{n}", spec) for n, spec in enumerate(LATER_VALUES)]
    hidden.append(plant(service, "optioned", answer={"options": {"checkpointing": True}}))
    hidden.append(plant(service, "unmeasured", answer={"samples_per_second": None}))
    return readable, hidden


def test_it_gets_all_that_it_can_read_and_is_told_to_upgrade_for_the_rest(service, planted):
    readable, hidden = planted
    got = old_client(service, visit=[readable, *hidden])
    for listing in ("listed", "recommendations", "compared"):
        assert {readable, *hidden} & set(got[listing]) == {readable}, listing
    report = got["visited"].pop(readable)
    assert set(got["visited"].values()) == {"409 upgrade_client"}
    assert [(t["number"], t["status"], t["purpose"], t["message"]) for t in report["trials"]] == [
        (0, "pruned", "search", "interrupted: time ran out"),
        (1, "ok", "finalist", None),
        (2, "ok", "finalist", None),
        (4, "ok", "search", None),
    ]
    assert (report["spec"]["baseline"]["batch_size"], report["spec"]["limits"]["time"]) == (32, 600)


def test_every_route_of_an_unreadable_job_refuses_it_and_changes_nothing(service, planted):
    job = f"/jobs/{planted[1][0]}"
    routes = [("GET", end) for end in ("", "/trials", "/events", "/logs", "/snippets", "/serving")]
    with old_http(service) as http:
        for method, end in (*routes, ("POST", "/cancel"), ("POST", "/resume"), ("DELETE", "")):
            assert http.request(method, job + end).json()["code"] == "upgrade_client", end
    assert service.http.get(f"/api/v1{job}").status_code == 200


@pytest.mark.parametrize("route", ["/jobs", "/recommendations", "/comparisons"])
def test_its_pages_are_full_and_hold_each_row_once(service, planted, route):
    for number in range(4):
        plant(service, f"paged{number}{route[1]}")
        plant(service, f"between{number}{route[1]}", {"mode": "generate"})
    with old_http(service) as http:
        whole = http.get(route, params={"limit": 50}).json()["items"]
        pages = [http.get(route, params={"limit": 2}).json()]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(http.get(route, params={"limit": 2, "cursor": cursor}).json())
    assert [item for page in pages for item in page["items"]] == whole
    assert {len(page["items"]) for page in pages[:-1]} == {2}
    assert pages[-1]["items"]


def test_every_other_caller_sees_everything(service, planted):
    readable, hidden = planted
    jobs = {job.id: job for job in service.client.jobs()}
    for job_id, spec in zip([readable, *hidden], [LATER_KEYS, *LATER_VALUES], strict=False):
        sent = service.http.get(f"/api/v1/jobs/{job_id}").json()
        for shown in (sent["spec"], sent["report"]["spec"], jobs[job_id].spec.model_dump()):
            assert _holds(shown, spec), spec
    assert jobs[readable].trials()[0].status == "interrupted"
    assert set(hidden) <= {stored.job_id for stored in service.client.recommendations()}
    assert service.http.get("/api/v1/comparisons?limit=50").status_code == 200


def _holds(found, expected):
    if isinstance(expected, dict):
        return all(_holds(found[key], value) for key, value in expected.items())
    return all(map(_holds, found, expected)) if isinstance(expected, list) else found == expected


@pytest.mark.long
def test_it_submits_waits_follows_publishes_and_looks_up(service, planted, tmp_path):
    plugin = REPOSITORY / "tests/projects/stand_in/stand_in-1.0.dist-info"
    shutil.copytree(plugin, tmp_path / plugin.name)
    (tmp_path / "stand_in.py").write_text(
        "from batchfit_probe.registry import Backend, Catalogue\n"
        "BACKEND, CATALOGUE = Backend('', 'stand_in', ''), Catalogue('standin', '')"
    )
    spec = stand_in({}, 2, device="cuda", name="its own")
    got = old_client(service, tmp_path, submit=spec, search="its own")
    report = Report.model_validate(got["submitted"])
    assert (got["recommended"], got["missed"]) == (report.recommendation.batch_size, None)
    assert (len(got["listed"]), "cuda:0" in got["devices"]) == (2, True)
    # The newest answer to the question needs an option, so it gets the one before.
    changed = report.model_copy(update={"elapsed_seconds": 1.5})
    later = plant(service, "", answer={"options": {"compile": True}}, made=_of_five(changed))
    assert service.client.lookup(spec).job_id == later
    assert old_client(service, tmp_path, look_up=[spec])["found"] == got["listed"][:1]
    for job_id in (*got["listed"], later):
        service.client.job(job_id).delete()


def _of_five(report):
    return report.model_copy(update={"trials": made_report().trials})


def test_a_plugin_that_only_the_service_has_does_not_break_its_lists(service):
    job = service.client.publish(made_report("plugged in", model="standin:model"))
    got = old_client(service, search="plugged", visit=[job.id])
    assert (got["listed"], got["visited"]) == ([], {job.id: "409 upgrade_client"})


def test_a_queued_job_of_a_later_service_fails_by_name_and_blocks_no_other(service):
    job_id = plant(service, "queued", {"mode": "later"})
    need = json.dumps({"kind": "cuda", "name": CARD, "framework": "standin"})
    with closing(sqlite3.connect(service.home / "batchfit.db", 30)) as database, database:
        database.execute("UPDATE jobs SET status = 'queued', report = NULL WHERE id = ?", [job_id])
        database.execute(
            "INSERT INTO runs (job_id, status, need, takeable_at, attempt, losses, lease_until, "
            "log) VALUES (?, 'queued', ?, unixepoch(), 0, 0, 0, '')",
            [job_id, need],
        )
    error = eventually(lambda: service.client.job(job_id).report).error
    assert (error.code, "mode: unknown value" in error.message) == ("invalid_descriptor", True)
