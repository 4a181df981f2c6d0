"""What the first release stored opens whole, and is found by the same descriptors."""

import json
import sqlite3
from contextlib import closing

import pytest

from batchfit import Device, Report, Spec
from batchfit._records.fingerprint import fingerprint, question_key, workload_id
from batchfit._reports.files import read_report
from running_service import serving
from support import REPOSITORY

STORED = REPOSITORY / "tests/first_release/stored"


def _part(found, like):
    """`found` without the keys that were added since."""
    if isinstance(like, dict):
        return {key: _part(found[key], value) for key, value in like.items()}
    if isinstance(like, list):
        return [_part(*pair) for pair in zip(found, like, strict=True)]
    return found


@pytest.mark.parametrize("pin", json.loads((STORED / "fingerprints.json").read_text()))
def test_a_descriptor_keeps_its_fingerprint(pin):
    spec = Spec.load(pin["spec"])
    for same in (spec, Spec.load(spec.model_dump(mode="json"))):
        key = question_key(same, Device(**pin["device"]))
        assert fingerprint(key, None) == pin["fingerprint"]
        assert workload_id(same, None) == pin["workload_id"]


@pytest.mark.parametrize("name", ["torch", "two_devices", "failed"])
def test_a_report_file_opens_whole(name):
    text = (file := STORED / f"report_{name}.json").read_text()
    report, written = read_report(file), json.loads(text)
    assert _part(report.model_dump(mode="json"), written) == written
    assert report == Report.model_validate_json(text)
    assert written["spec"]["model"]["source"] in report.to_html()


def test_a_databases_answers_are_served_and_its_keys_still_hold(tmp_path):
    with closing(sqlite3.connect(tmp_path / "batchfit.db")) as database:
        database.executescript((STORED / "database.sql").read_text())
        reports = dict(database.execute("SELECT id, report FROM jobs"))
    with serving(tmp_path, STAND_IN_CARD="Stand-in A100") as service:
        for number, pair in enumerate(json.loads((STORED / "answers.json").read_text())):
            spec, answer = pair["spec"], pair["answer"]
            assert _part(service.client.lookup(spec).model_dump(mode="json"), answer) == answer
            job = service.client.submit(spec, idempotency_key=f"key {number}")
            written = json.loads(reports[answer["job_id"]])
            assert _part(job.report.model_dump(mode="json"), written) == written
            assert job.trials() == job.report.trials
