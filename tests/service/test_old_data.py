"""What each release stored opens whole, and is found by the same descriptors."""

import json

import pytest

import batchfit
from batchfit import Device, Report, Spec
from batchfit._records.fingerprint import fingerprint, question_key, workload_id
from batchfit._reports.files import read_report
from batchfit_service._storage.database import open_database
from batchfit_service._storage.jobs import Jobs
from batchfit_service._storage.results import Results
from running_service import serving
from stored_databases import restore, stored_reports
from support import REPOSITORY

FIRST, SECOND = (REPOSITORY / f"tests/{name}_release/stored" for name in ("first", "second"))
RELEASES = pytest.mark.parametrize("stored", [FIRST, SECOND], ids=["first", "second"])
PINS = json.loads((FIRST / "fingerprints.json").read_text())


def _part(found, like):
    """`found` without the keys that were added since."""
    if isinstance(like, dict):
        return {key: _part(found[key], value) for key, value in like.items()}
    if isinstance(like, list):
        return [_part(*pair) for pair in zip(found, like, strict=True)]
    return found


def _answers(stored):
    return json.loads((stored / "answers.json").read_text())


def _found(engine, spec, device):
    key = question_key(Spec.load(spec), device)
    return [candidate.answer for candidate in Results(engine).candidates(question_key=key)]


def _device_of(answer, report):
    return next(device for device in report.environment.devices if device.id == answer["device"])


@pytest.mark.parametrize("pin", PINS)
def test_a_descriptor_keeps_its_fingerprint_unless_it_states_a_baseline_of_32(pin):
    spec = Spec.load(pin["spec"])
    for same in (spec, Spec.load(spec.model_dump(mode="json"))):
        key = question_key(same, Device(**pin["device"]))
        assert (fingerprint(key, None) == pin["fingerprint"]) == (spec.baseline.batch_size != 32)
        assert workload_id(same, None) == pin["workload_id"]


@pytest.mark.parametrize("name", ["torch", "two_devices", "failed"])
def test_a_report_file_opens_whole(name):
    text = (file := FIRST / f"report_{name}.json").read_text()
    report, written = read_report(file), json.loads(text)
    assert _part(report.model_dump(mode="json"), written) == written
    assert report == Report.model_validate_json(text)
    assert written["spec"]["model"]["source"] in report.to_html()


@RELEASES
def test_a_migrated_databases_answers_are_found_by_their_descriptors(stored, database_url):
    restore(stored / "database.sql", database_url)
    with open_database(database_url) as engine:
        for pair in _answers(stored):
            report = Jobs(engine).get(pair["answer"]["job_id"]).report
            device = _device_of(pair["answer"], report)
            spec = pair["spec"]
            if report.recommendation.command:
                # It was tuned for throughput, which is no longer what a script asks by default.
                assert not _found(engine, spec, device)
                spec |= {"objective": "throughput"}
            (answer,) = _found(engine, spec, device)
            assert (answer.job_id, answer.reason) == tuple(
                map(pair["answer"].get, ("job_id", "reason"))
            )
            if stored == SECOND:
                key = question_key(Spec.load(spec), device)
                assert answer.fingerprint == report.fingerprint == fingerprint(key, report.workload)


@pytest.mark.long
@RELEASES
def test_a_service_serves_those_answers_and_honours_their_idempotency_keys(stored, tmp_path):
    restore(stored / "database.sql", f"sqlite:///{tmp_path}/batchfit.db")
    reports = stored_reports(stored / "database.sql")
    with serving(tmp_path, STAND_IN_CARD="Stand-in A100") as service:
        # The fourth ran a script, so its answer holds only on the machine that measured it.
        for number, pair in enumerate(_answers(stored)[:3]):
            spec, answer = pair["spec"], pair["answer"]
            found = service.client.lookup(spec, accept_busy=True).model_dump(mode="json")
            job = service.client.submit(spec, idempotency_key=f"key {number}")
            written = reports[answer["job_id"]]
            if stored == SECOND and "baseline" in spec:
                assert answer.pop("fingerprint") != found["fingerprint"]
                del written["fingerprint"]
            assert _part(found, answer) == answer
            assert _part(job.report.model_dump(mode="json"), written) == written
            assert job.trials() == job.report.trials
        resumed = job.resume().wait()
        assert sum(trial.resumed for trial in resumed.trials) == len(job.trials())


def test_a_first_report_that_is_published_now_answers_a_descriptor_without_a_baseline(database_url):
    report = read_report(FIRST / "report_two_devices.json")
    stated = report.spec.model_dump(mode="json")
    assert stated["baseline"]["batch_size"] == 32
    with open_database(database_url) as engine:
        job = Jobs(engine).publish(report)
        for size, jobs in ((32, [job.id]), (None, [job.id]), (64, [])):
            spec = stated | {"baseline": {"batch_size": size}}
            found = _found(engine, spec, report.environment.devices[0])
            assert [answer.job_id for answer in found] == jobs


def test_a_first_report_is_resumed(monkeypatch):
    monkeypatch.setenv("STAND_IN_CARD", "Stand-in A100")
    earlier = read_report(file := FIRST / "report_two_devices.json")
    report = batchfit.tune(resume=file)
    assert (report.status, report.recommendation.confirmed) == ("succeeded", True)
    assert sum(trial.resumed for trial in report.trials) == len(earlier.trials)
