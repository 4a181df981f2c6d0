"""A stored answer is served only while it is still right."""

import json
import os
from types import SimpleNamespace

import psutil
import pytest

import batchfit
from batchfit import Spec
from batchfit._records.recommendation import BaselineResult
from batchfit._reports import validity
from batchfit_client import JobFailedError, WaitTimeoutError
from batchfit_service._api import lookup
from running_service import serving
from support import run_command, stand_in

pytestmark = pytest.mark.xdist_group("lookup")
GIB = 2**30
_MODEL = """
import json, pathlib
from collections import OrderedDict
import helper, stand_in

def build():
    return stand_in.costs(**json.loads(pathlib.Path("settings.json").read_text()))
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    base = tmp_path_factory.mktemp("lookup")
    for name, text in (
        ("model.py", _MODEL),
        ("helper.py", ""),
        ("settings.json", "{}"),
        ("unused.py", ""),
    ):
        (base / name).write_text(text)
    with serving(base / "home", "--allow-code", base, STAND_IN_CARD="Stand-in A100") as running:
        yield running


def _spec(service, **keys):
    # On the stand-in GPU, which other tests cannot make busy.
    project = {
        "model": "python:model.py:build",
        "root": str(service.home.parent),
        "dataset": {"inputs": 1},
    }
    return stand_in({}, 2, device="cuda", framework="standin") | project | keys


def test_any_change_but_name_price_and_time_is_a_miss(service):
    client, spec = service.client, _spec(service)
    best = client.recommend(spec)
    same = client.lookup(
        spec | {"name": "other", "price_per_hour": 2, "limits": spec["limits"] | {"time": "1h"}}
    )
    assert (same.samples_per_second, same.price_per_hour) == (best.samples_per_second, 2)
    assert same.fingerprint == client.job(same.job_id).report.fingerprint
    for change in ({"optimizer": "sgd"}, {"seed": 1}, {"device": "cpu"}, {"device": "all"}):
        assert client.lookup(spec | change) is None
        nearest = client.lookup_reasons(spec | change)[0]
        assert ([nearest.key], nearest.job_id) == (list(change), same.job_id)
    for name, is_read in (("unused.py", False), ("helper.py", True), ("settings.json", True)):
        before = (file := service.home.parent / name).read_text()
        file.write_text(before + "\n")
        assert (client.lookup(spec) is None) == is_read, name
        assert [name in r.message for r in client.lookup_reasons(spec)] == [True] * is_read
        file.write_text(before)
    client.job(same.job_id).delete()
    assert [reason.code for reason in client.lookup_reasons(spec)] == ["not_tuned"]
    libraries = psutil.Process(service.process.pid).memory_maps() if psutil.LINUX else []
    assert not any("torch" in library.path for library in libraries)


@pytest.mark.parametrize(
    ("asked", "became", "source", "served_to"),
    [
        ("throughput", None, "assumed", {"auto", "throughput"}),
        ("throughput", None, "observed", {"throughput"}),
        ("auto", "throughput", "assumed", {"auto", "throughput"}),
        ("auto", "training_time", "observed", {"auto", "training_time"}),
    ],
)
def test_an_answer_that_may_harm_a_training_is_served_only_to_throughput(
    service, asked, became, source, served_to
):
    spec = _spec(service, seed=7)
    report = service.client._submit(batchfit.Spec.load(spec), True, None).wait(120)
    spec |= {"dataset": {"source": f"python:model.py:{asked}_{source}"}}
    baseline = BaselineResult(batch_size=1, dtype="fp32", samples_per_second=1, source=source)
    best = report.recommendation._replace(baseline=baseline)
    stated = batchfit.Spec.load(spec, {"objective": asked})
    service.client.publish(
        report._replace(spec=stated, objective=became, recommendation=best, devices=[best])
    )
    objectives = ("auto", "throughput", "training_time")
    assert {o for o in objectives if service.client.lookup(spec | {"objective": o})} == served_to


def test_published_reports_are_served_by_their_own_fingerprint_and_only_if_sound(
    service, monkeypatch
):
    monkeypatch.setenv("STAND_IN_CARD", "Stand-in A100")
    client, report = service.client, batchfit.tune(spec := stand_in({}, 2, device="cuda"))
    (device,), environment = report.environment.devices, report.environment

    def publish(best=None, card=None):
        changed = report.recommendation.model_copy(update=best or {})
        place = environment.model_copy(update={"devices": [device.model_copy(update=card or {})]})
        return client.publish(
            report.model_copy(
                update={"recommendation": changed, "devices": [changed], "environment": place}
            )
        )

    kept = [
        publish({"confirmed": False}),
        publish({"quiet": False}),
        publish(card={"framework_version": "0.9"}),
    ]
    kept.append(publish({"device_name": "Other"}, {"name": "Other"}))
    assert client.lookup(spec) is None
    assert {job.id for job in kept} <= {stored.job_id for stored in client.recommendations()}
    job = publish()
    stored = client.lookup(spec)
    assert (stored.job_id, stored.origin, stored.fingerprint) == (
        job.id,
        "published",
        report.fingerprint,
    )
    assert (publish().id, job.trials()) == (job.id, report.trials)


@pytest.fixture(scope="module")
def publish(service):
    """Publishes a sound CPU result to a question of its own, with changes."""
    report = batchfit.tune(stand_in({}, 2))

    def publish(seed, best=(), device=(), **keys):
        spec = Spec.load(stand_in({}, 2, seed=seed, **keys))
        sound = {"quiet": True, "confirmed": True, "verdict": "use"}
        answer = report.recommendation.model_copy(update=sound | dict(best))
        devices = [report.environment.devices[0].model_copy(update=dict(device))]
        environment = report.environment.model_copy(update={"devices": devices})
        changes = {"recommendation": answer, "devices": [answer], "environment": environment}
        return spec, service.client.publish(report.model_copy(update=changes | {"spec": spec}))

    return publish


def _serving(service, job):
    found = service.http.get(f"/api/v1/jobs/{job.id}/serving").json()
    assert found["served"] == (not found["reasons"])
    return [(reason["code"], reason["job_id"]) for reason in found["reasons"]]


@pytest.mark.parametrize(("seed", "then", "is_served"), [(70, None, False), (71, 32, True)])
def test_a_stated_baseline_is_not_a_loaders_but_may_have_been_replaced(
    service, publish, seed, then, is_served
):
    used = BaselineResult(batch_size=64, dtype="fp32", samples_per_second=1)
    spec, _ = publish(seed, {"baseline": used}, baseline={"batch_size": then})
    assert bool(service.client.lookup(Spec.load(spec, {"baseline.batch_size": 32}))) == is_served


@pytest.mark.parametrize(
    ("seed", "changes", "code"),
    [
        (1, {"best": {"confirmed": False}}, "unconfirmed"),
        (2, {"best": {"verdict": "inconclusive"}}, "inconclusive"),
        (3, {"best": {"quiet": False}}, "busy"),
        (4, {"best": {"peak_memory_bytes": 2**50}}, "over_budget"),
        (5, {"device": {"threads": 64}}, "threads"),
        (6, {"device": {"framework_version": "0.9"}}, "framework"),
    ],
)
def test_a_miss_and_the_job_say_which_condition_failed(service, publish, seed, changes, code):
    spec, job = publish(seed, **changes)
    problem = service.http.post("/api/v1/recommendations/lookup", json=spec.model_dump()).json()
    assert (problem["status"], problem["reasons"][0]["code"]) == (404, code)
    assert problem["reasons"][0]["job_id"] == job.id
    assert _serving(service, job) == [(code, job.id)]


def test_a_miss_tells_a_number_from_its_text(service, publish):
    model = {"source": "python:unused.py:build", "args": {"width": 64}}
    project = {"root": str(service.home.parent), "framework": "standin", "dataset": {"inputs": 1}}
    spec, _ = publish(13, model=model, **project)
    nearest = service.client.lookup_reasons(Spec.load(spec, {"model.args.width": "64"}))[0]
    assert nearest.message == 'It was tuned with model.args.width 64, not "64".'


def test_a_job_is_served_until_a_later_one_answers_its_question(service, publish):
    _, first = publish(10)
    assert _serving(service, first) == []
    _, second = publish(10, name="later")
    assert (_serving(service, first), _serving(service, second)) == (
        [("superseded", second.id)],
        [],
    )


def test_a_busy_answer_can_be_accepted_and_tuning_again_says_why(service, publish, caplog):
    spec, job = publish(11, {"quiet": False})
    assert service.client.recommend(spec, accept_busy=True).job_id == job.id
    assert not caplog.messages
    with pytest.raises(WaitTimeoutError) as caught:
        service.client.recommend(spec, timeout=0)
    caught.value.job.cancel()
    (message,) = caplog.messages
    assert f"job {job.id[:8]}: Other processes used the device" in message


def test_the_command_line_looks_up_with_the_flags_of_tune(service, publish):
    _, job = publish(12, {"quiet": False})
    words = "lookup standin:model --device cpu --max-batch-size 2 --set seed=12 --accept-busy"
    environment = os.environ | {"BATCHFIT_HOME": str(service.home)}
    found = run_command(*words.split(), "--json", env=environment)
    assert (found.returncode, json.loads(found.stdout)["job_id"]) == (0, job.id)
    missed = run_command(*words.split(), "--mode", "infer", env=environment)
    assert (missed.returncode, missed.stdout.splitlines()[1]) == (
        1,
        f"  job {job.id[:8]}: It was tuned with mode train, not infer.",
    )


def test_a_name_that_an_allowed_file_only_imports_is_not_allowed_code(service):
    with pytest.raises(JobFailedError, match="definition of OrderedDict is outside"):
        service.client.recommend(_spec(service, model="python:model.py:OrderedDict"))


def test_a_hub_model_is_a_miss_once_its_revision_has_moved(monkeypatch):
    commits = {None: "a" * 40, "0123456": "b" * 40}

    def download(repository, file, revision):
        return f"/cache/snapshots/{commits[revision]}/{file}"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)

    def misses(stored, **args):
        spec = Spec.load({"model": {"source": "hf:made/up", "args": args}})
        return [reason.message for reason in validity.revision_changes(spec, "made/up", stored)]

    assert misses("a" * 40) == misses("b" * 40, revision="0123456") == []
    assert misses("b" * 40) == ["made/up was at revision bbbbbbbb, and is at aaaaaaaa now."]
    assert "cannot be checked" in misses("a" * 40, revision="gone")[0]


@pytest.mark.parametrize(
    ("peak", "asked", "free", "suits"),
    [
        (3.5, None, 4, True),
        (3.5, None, 3.6, False),
        (3.5, "20GiB", 4, True),
        (3.5, "20GiB", 20, False),
        (1, "20GiB", 20, True),
    ],
)
def test_an_answer_measured_in_4_gib_is_served_while_its_budget_still_holds(
    peak, asked, free, suits
):
    answer = SimpleNamespace(peak_memory_bytes=peak * GIB, memory_budget_bytes=4 * GIB)
    spec = Spec.load({"model": "torchvision:resnet18", "limits": {"memory": asked}})
    assert any(lookup.budget_failures(answer, spec, free * GIB)) is not suits
