"""Going on from a job's trials: in Python, on the command line and over REST."""

import json
import os
import pickle
import shlex
from pathlib import Path

import pytest

import batchfit
from batchfit import Report, SpecError
from batchfit._reports.resuming import carried_trials, resumed_spec, seconds_to_suggest
from batchfit_client import ApiError, InvalidRequestError, NotAllowedError
from made_reports import made_report
from running_service import serving
from support import ENDLESS, run_command, stand_in, watched

pytestmark = pytest.mark.xdist_group("resume")


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    base = tmp_path_factory.mktemp("resume")
    with serving(base / "home", "--allow-code", base) as running:
        yield running


@pytest.fixture(scope="module")
def ended(service):
    spec, _ = watched(service.home.parent, {}, 2)
    del spec["model"]["args"]["log_file"]  # a file that `args` name counts as the model's
    job = service.client.submit(spec)
    job.wait(120)
    return job


def _assert_goes_on(old, new):
    kept, fresh = new.trials[: len(old.trials)], new.trials[len(old.trials) :]
    assert kept == [trial.model_copy(update={"resumed": True}) for trial in old.trials]
    assert not any(trial.resumed for trial in fresh)
    assert [trial.number for trial in new.trials] == list(range(len(new.trials)))
    assert new.recommendation.confirmed
    return fresh


def _on_device(report, **changes):
    devices = [report.environment.devices[0].model_copy(update=changes)]
    environment = report.environment.model_copy(update={"devices": devices})
    return report.model_copy(update={"environment": environment})


def test_a_report_goes_on_here_with_a_wider_bound(ended, tmp_path):
    (file := tmp_path / "report.json").write_text(ended.report.model_dump_json())
    seen, limits = [], {"time": "5m", "max_batch_size": 8}
    report = batchfit.tune(resume=file, limits=limits, on_trial=seen.append)
    assert _assert_goes_on(ended.report, report) == seen
    assert (report.spec.limits.time, max(trial.batch_size for trial in seen)) == (300, 8)


def test_a_services_job_goes_on_as_a_new_job(service, ended):
    job = ended.resume("5m")
    assert (job._state.resumed_from, job.spec.limits.time) == (ended.id, 300)
    _assert_goes_on(ended.report, job.wait(120))
    assert job.trials() == job.report.trials
    assert service.client.job(ended.id).report == ended.report


@pytest.mark.parametrize(
    "change",
    [{"mode": "infer"}, {"seed": 1}, {"model.args.width": 2}, {"limits.max_batch_size": 64}],
)
def test_a_key_that_would_void_the_trials_is_refused_by_name(change):
    with pytest.raises(SpecError) as caught:
        resumed_spec(made_report(), change | {"name": "free", "price_per_hour": {"cpu": 1}})
    assert [problem.key for problem in caught.value.problems] == list(change)


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"threads": 64}, "threads", "threads were 64 then, and are 1 now"),
        ({"framework_version": "0.9"}, "framework", "with standin 0.9, not with standin 1.0"),
        ({"name": "Other"}, "device", r"on cpu \(Other\), not on cpu \(Stand-in CPU\)"),
    ],
)
def test_other_hardware_is_refused_with_the_reason(service, ended, change, code, words):
    report = _on_device(ended.report, **change)
    with pytest.raises(SpecError, match=words) as caught:
        batchfit.tune(resume=report)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    report = report.model_copy(
        update={"status": "cancelled", "recommendation": None, "devices": []}
    )
    with pytest.raises(ApiError, match=words) as caught:
        service.client.publish(report).resume()
    assert (caught.value.code, [r.code for r in caught.value.reasons]) == ("cannot_resume", [code])


def test_a_changed_file_is_refused_by_name(service, ended):
    before = (file := Path(ended.spec.root, "model.py")).read_text()
    file.write_text(before + "\n")
    try:
        with pytest.raises(SpecError, match=r"since it was measured: model\.py"):
            batchfit.tune(resume=ended.report)
        with pytest.raises(ApiError, match=r"since it was measured: model\.py"):
            ended.resume()
    finally:
        file.write_text(before)


def _with_packages(report, **versions):
    return report._replace(workload=report.workload._replace(packages=versions))


def test_another_version_of_a_package_is_refused_by_name(service, ended):
    report, words = _with_packages(ended.report, pytest="0.1"), r"with pytest 0\.1 \(now "
    with pytest.raises(SpecError, match=words):
        batchfit.tune(resume=report)
    with pytest.raises(ApiError, match=words) as caught:
        service.client.publish(report).resume()
    assert [reason.code for reason in caught.value.reasons] == ["package"]


def test_on_a_cluster_the_packages_of_the_devices_node_count():
    report = _with_packages(made_report(), timm="0.1")
    job = (report, report.spec, report.environment.devices)
    assert carried_trials(*job, packages_at=lambda _: {"timm": "0.1"})[0]
    with pytest.raises(SpecError, match=r"timm 0\.1 \(now 0\.2\)"):
        carried_trials(*job, packages_at=lambda _: {"timm": "0.2"})


def test_each_device_gets_its_own_trials():
    first, second = made_report(card="A"), made_report(card="B")
    devices = [*second.environment.devices, *first.environment.devices]
    environment = first.environment.model_copy(update={"devices": devices[::-1]})
    trials = first.trials[:2] + second.trials
    report = first.model_copy(update={"environment": environment, "trials": trials})
    carried = carried_trials(report, report.spec, devices)
    assert [[(t.device_name, t.number) for t in own] for own in carried] == [
        [("B", number) for number in range(5)],
        [("A", 0), ("A", 1)],
    ]


def test_rest_refuses_bad_requests_and_code_that_is_not_allowed(service, ended, tmp_path):
    (tmp_path / "model.py").write_text("")
    for changes, error, words in (
        ({"root": str(tmp_path)}, NotAllowedError, "not under an --allow-code folder"),
        ({"model.source": "live:Net"}, InvalidRequestError, "live object"),
    ):
        spec = batchfit.Spec.load(ended.spec, changes)
        with pytest.raises(error, match=words):
            service.client.publish(ended.report.model_copy(update={"spec": spec})).resume()
    for body, key in (({"time": "soon"}, "limits.time"), ({"tiem": 1}, "tiem")):
        problem = service.http.post(f"/api/v1/jobs/{ended.id}/resume", json=body).json()
        assert (problem["status"], problem["errors"][0]["key"]) == (422, key)


def test_an_open_job_is_refused_and_a_retried_request_makes_one_job(service):
    job = service.client.submit(stand_in(ENDLESS, 65536))
    with pytest.raises(ApiError, match="wait for it"):
        job.resume()
    list(job.cancel().events(60))
    route, key = f"/api/v1/jobs/{job.id}/resume", {"Idempotency-Key": "again"}
    (made,) = {service.http.post(route, headers=key).json()["id"] for _ in "12"}
    assert service.client.job(made).cancel().spec == job.spec


@pytest.mark.parametrize(
    ("stop_reason", "best", "seconds"),
    [
        ("converged", {}, None),
        ("time_limit", {}, 600),
        ("converged", {"verdict": "inconclusive", "seconds_needed": 1234}, 1260),
    ],
)
def test_the_time_that_is_suggested(stop_reason, best, seconds):
    report = made_report(**best).model_copy(update={"stop_reason": stop_reason})
    assert seconds_to_suggest(report) == seconds


@pytest.mark.long
@pytest.mark.parametrize("place", ["here", "service"])
def test_a_job_that_ran_out_of_time_prints_a_command_that_works(service, place, tmp_path):
    home = service.home if place == "service" else tmp_path / "a home"
    options = {"env": os.environ | {"BATCHFIT_HOME": str(home)}}
    flags = "--device cpu --max-batch-size 16 --set model.args.cpu_launch=400 --time 5s --json"
    server = ["--server", service.url] * (place == "service")
    first = run_command("tune", "standin:model", *flags.split(), *server, **options)
    program, *words = shlex.split(first.stderr.splitlines()[-1])
    assert (program, words[-2]) == ("batchfit", "--time"), first.stderr
    second = run_command(*words[:-1], "5m", "--json", cwd=tmp_path, **options)
    assert (second.returncode, "To go on" in second.stderr) == (0, False), second.stderr
    assert _assert_goes_on(*(Report(**json.loads(done.stdout)) for done in (first, second)))


@pytest.mark.long
def test_live_objects_must_be_passed_again_unchanged():
    import torch

    model, keys = torch.nn.Linear(8, 4), {"device": "cpu", "dtypes": "fp32"}
    first = batchfit.tune(model=model, dataset={"inputs": 8}, limits={"max_batch_size": 1}, **keys)
    with pytest.raises(SpecError, match=r"model\.source: was a live object; pass it again"):
        batchfit.tune(resume=first)
    _assert_goes_on(first, batchfit.tune(resume=first, model=model))
    with pytest.raises(SpecError, match="live object differs"):
        batchfit.tune(resume=first, model=torch.nn.Linear(8, 4))
