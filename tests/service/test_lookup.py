"""A stored answer is served only while it is still right."""

from types import SimpleNamespace

import psutil
import pytest

import batchfit
from batchfit import Spec
from batchfit_client import JobFailedError
from batchfit_service._api import lookup
from running_service import serving
from support import stand_in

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
    # On the stand-in card, which other tests cannot make busy.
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
    for name, is_read in (("unused.py", False), ("helper.py", True), ("settings.json", True)):
        before = (file := service.home.parent / name).read_text()
        file.write_text(before + "\n")
        assert (client.lookup(spec) is None) == is_read, name
        file.write_text(before)
    client.job(same.job_id).delete()
    assert client.lookup(spec) is None
    libraries = psutil.Process(service.process.pid).memory_maps() if psutil.LINUX else []
    assert not any("torch" in library.path for library in libraries)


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


def test_a_name_that_an_allowed_file_only_imports_is_not_allowed_code(service):
    with pytest.raises(JobFailedError, match="definition of OrderedDict is outside"):
        service.client.recommend(_spec(service, model="python:model.py:OrderedDict"))


def test_a_hub_model_is_a_miss_once_its_revision_has_moved():
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    spec, current = Spec.load(f"hf:{repository}"), lookup._hub_revision(repository, None, 0)
    found = [
        lookup._is_same_revision(spec, {"repository": repository, "revision": r})
        for r in (current, "0" * 40)
    ]
    assert (len(current), found) == (40, [True, False])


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
    assert lookup._suits_budget(answer, spec, free * GIB) is suits
