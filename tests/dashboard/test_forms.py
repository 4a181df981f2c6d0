"""Starting a job and mending one, in real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from batchfit import Spec
from batchfit._descriptor.documents import as_yaml, parse_document
from browsing import button, downloaded, visit
from made_reports import made_report
from support import stand_in, watched

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]
_CHARTS = "[...document.querySelectorAll('canvas')].map(c => Chart.getChart(c)).filter(Boolean)"


def test_typed_work_survives_and_a_retry_after_a_lost_reply_makes_one_job(page, service):
    page.expected = ["net::ERR_FAILED", "status of 401"]
    typed = {"Model": "standin:model", "The model's arguments": "cpu_launch=2", "Name": "typed"}
    visit(page, service, "new")
    for label, text in (typed | {"Largest batch size": "1"}).items():
        page.get_by_label(label, exact=True).fill(text)
    page.get_by_label("Mode", exact=True).select_option("infer")
    page.get_by_label("fp32").check()
    page.context.clear_cookies()
    page.reload()
    page.get_by_label("Token").fill(service.link)
    button(page, "Sign in").click()
    expect(page.get_by_label("fp32")).to_be_checked()

    page.route("**/api/v1/jobs", lambda route: route.fetch() and route.abort(), times=1)
    with page.expect_event("requestfailed"):
        button(page, "Start tuning").click()
    button(page, "Start tuning").click()
    expect(page.locator("h1")).to_have_text("typed")
    (job,) = service.client.jobs(search="typed")
    assert (job.spec.model.args, job.spec.mode) == ({"cpu_launch": 2}, "infer")
    page.go_back()
    expect(page.get_by_label("Name", exact=True)).to_have_value("")


def test_numbers_stay_as_typed_through_the_form_a_rerun_and_the_downloads(page, service, tmp_path):
    spec, _ = watched(service.home, {})
    typed = {"Model": "python:model.py:build", "Project folder": spec["root"], "Name": "numbers"}
    typed |= {"The model's arguments": "t=1.0, seed=12345678901234567890, lr=1., n=1_000"}
    expected = repr({"t": 1.0, "seed": 12345678901234567890, "lr": 1.0, "n": 1000})
    visit(page, service, "new")
    for label, text in (typed | {"Shape of a sample": "1"}).items():
        page.get_by_label(label, exact=True).fill(text)
    button(page, "Start tuning").click()
    button(page, "Cancel").click()
    saved = downloaded(page, button(page, "JSON"))
    button(page, "Rerun").click()
    button(page, "Cancel").click()
    jobs = list(service.client.jobs(search="numbers"))
    assert [repr(job.spec.model.args) for job in jobs] == [expected] * 2
    (file := tmp_path / "report.html").write_text(jobs[-1].report.to_html())
    page.goto(file.as_uri())
    for text in (saved, downloaded(page, button(page, "JSON"))):
        assert repr(json.loads(text)["spec"]["model"]["args"]) == expected


def test_a_draft_is_each_tabs_own_and_is_sent_whole_before_the_devices_have_loaded(page, service):
    page.expected = ["status of 422"]
    visit(page, service, "new")
    model = page.get_by_label("Model", exact=True)
    model.fill("first tab")
    page.locator("[name=device][value=cpu]").check()
    page.get_by_label("fp32").check()
    (other := page.context.new_page()).goto(page.url)
    expect(other.get_by_label("Model", exact=True)).to_have_value("first tab")
    other.get_by_label("Model", exact=True).fill("second tab")
    other.close()

    held = []
    page.route("**/api/v1/devices*", lambda route: held.append(route))
    page.reload()
    button(page, "Start over").click()
    expect(model).to_have_value("")
    button(page, "Undo starting over").click()
    with page.expect_response("**/api/v1/jobs") as refused:
        button(page, "Start tuning").click()
    sent = refused.value.request.post_data_json
    assert (sent["model"], sent["device"], sent["dtypes"]) == (
        {"source": "first tab"},
        ["cpu"],
        ["fp32"],
    )
    for route in held:
        route.continue_()


def test_a_missing_shape_is_flagged_at_its_field_in_the_pages_words(page, service):
    page.expected = ["status of 422"]
    spec, _ = watched(service.home, {})
    visit(page, service, "new")
    page.get_by_label("Model", exact=True).fill("python:model.py:build")
    page.get_by_label("Project folder").fill(spec["root"])
    button(page, "Start tuning").click()
    shape = page.get_by_label("Shape of a sample")
    expect(shape).to_have_accessible_description(re.compile("^this model's input cannot[^-]*$"))


def test_a_failed_job_says_what_to_do_and_is_mended_in_place(page, service):
    spec, _ = watched(service.home, {}, 1, name="mended")
    factory = "import stand_in\ndef build(width, **c): return stand_in.costs(**c)"
    (service.home / spec["root"] / "model.py").write_text(factory)
    visit(page, service, f"jobs/{service.client.submit(spec).id}")
    expect(page.get_by_label("Error").locator(".notice")).to_contain_text("in model.args")
    expect(page.get_by_label("Error")).not_to_contain_text("batchfit_probe")
    page.get_by_role("link", name="Edit and run").click()
    box = page.get_by_label("Descriptor")
    box.fill(box.input_value().replace("  args:\n", "  args:\n    width: 8\n"))
    page.reload()
    button(page, "Start tuning").click()
    expect(page.get_by_label("Answer")).to_be_visible()


def test_a_descriptor_that_is_offered_for_editing_reads_back_the_same():
    args = {"a": "1e3", "b": 1e-05, "c": "no", "d": "null", "e": [None, "é: #"], "f": "0123"}
    spec = Spec.load({"model": {"source": "python:m.py:f", "args": args}, "root": "/a"})
    text = as_yaml(spec.model_dump(mode="json", exclude_defaults=True))
    assert Spec.load(parse_document(text.encode(), ".yaml")) == spec


def test_arguments_and_pasted_text_are_read_as_people_write_them(page, service):
    page.expected = ["status of 422"]
    visit(page, service, "new")
    read = """texts => import('/static/typed-text.js').then(({argumentsOf, asJson}) =>
        texts.map(text => {
            try { return asJson(argumentsOf('key', text)) } catch { return '"refused"' } }))"""
    cases = {
        "a=1, b='x, y', c=(1, .5), d=True, e=relu,": (
            {"a": 1, "b": "x, y", "c": [1, 0.5], "d": True, "e": "relu"}
        ),
        '{"a": {"b": [1e-3]}, c: None, d: data/x.npz}': (
            {"a": {"b": [0.001]}, "c": None, "d": "data/x.npz"}
        ),
        "a=1., b=1_000, c=(3,), d=-.5, e=+1e3, f=[1.0, {'g': 2,},]": (
            {"a": 1.0, "b": 1000, "c": [3], "d": -0.5, "e": 1000.0, "f": [1.0, {"g": 2}]}
        ),
        "a=007, b=1.2.3, c=v1.0, d='1.'": {"a": "007", "b": "1.2.3", "c": "v1.0", "d": "1."},
        **dict.fromkeys(("128", "a=1 b=2", "a=[1, 2", "a="), "refused"),
    }
    assert repr(list(map(json.loads, page.evaluate(read, list(cases))))) == repr([*cases.values()])
    button(page, "Paste a descriptor").click()
    box = page.get_by_label("Descriptor")
    for text, words in {
        " ": "^Paste a descriptor here",
        "standin:model": "such as `model: torchvision:resnet18`\\s*$",
        "model = standin:model\nlimits:\n  time: 1m": "line 1: in YAML, write",
        "model = 'standin:model'\n[limits]\ntime = 'soon'": "limits.time: expected a duration",
        '{\n\t"modle": "standin:model"\n}': "did you mean 'model'",
    }.items():
        box.fill(text)
        button(page, "Start tuning").click()
        expect(box).to_have_accessible_description(re.compile(words))
    expect(page.locator(".line-numbers")).to_have_text("1 2 3")


def test_a_viewer_is_told_that_they_may_only_read(page, service):
    page.expected = ["status of 401"]
    page.goto(f"{service.url}/#/new")
    page.get_by_label("Token").fill((service.home / "viewer-token").read_text().strip())
    button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="You may only read")).to_be_visible()
    expect(page.get_by_text("Read only")).to_be_visible()


def test_charts_are_drawn_only_with_data_and_explain_themselves(page, service):
    job = service.client.submit(stand_in({"memory": 99999}, 1, device="cuda"))
    visit(page, service, f"jobs/{job.id}")
    expect(page.get_by_label("Error")).to_contain_text("nothing_fits")
    expect(page.locator("h2:visible")).not_to_contain_text(["Throughput"])

    report = made_report(samples_per_second=700, quiet=False)
    calls = {"p50": 11, "p95": 12, "calls": 20}
    trials = [trial._replace(latency_ms=calls) for trial in report.trials]
    best = report.recommendation._replace(latency_ms=calls)
    spec = Spec.load(report.spec, {"limits.latency_ms": 14})
    job = service.client.publish(report._replace(spec=spec, trials=trials, recommendation=best))
    page.goto(f"{service.url}/#/jobs/{job.id}")
    expect(page.get_by_text("Batch size 64 in fp32 looks faster, at 889")).to_be_visible()
    expect(page.locator(".legend").last).to_contain_text("limit")
    assert page.evaluate(f"{_CHARTS}.at(-1).scales.x.ticks.length") > 1
