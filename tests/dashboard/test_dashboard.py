"""The dashboard in real Chromium."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

import batchfit
from browsing import audit, button, downloaded, visit
from made_reports import made_report
from running_service import serving
from support import ENDLESS, stand_in, watched

pytestmark = pytest.mark.xdist_group("dashboard")
_MARKUP = "=1+1 </script><img src=x onerror=alert(1)><b>bold</b>"
_POINTS = "Chart.getChart(document.querySelector('canvas')).data.datasets[0].data.length"


def test_sign_in_submit_a_real_job_watch_it_and_read_the_answer(page, tmp_path):
    page.expected = ["status of 422"]
    with serving(tmp_path) as service:
        page.goto(service.link)
        expect(button(page, "Run the example")).to_be_visible()
        assert (page.url, page.evaluate("document.cookie")) == (f"{service.url}/#/", "")
        audit(page)
        page.get_by_role("link", name="New job").click()
        page.get_by_label("Model", exact=True).fill("torchvision:resnet18")
        page.get_by_label("Shape of a sample").fill("3x32x32")
        page.get_by_label("Mode", exact=True).select_option("infer")
        page.get_by_label("fp32").check()
        page.get_by_label("Largest batch size").fill("32")
        page.get_by_label("Memory").fill("8G")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Memory")).to_have_accessible_description(
            re.compile("write 8GB or 8GiB")
        )
        expect(page.get_by_label("Memory")).to_be_focused()
        audit(page)
        page.get_by_label("Memory").fill("4GiB")
        page.keyboard.press("Enter")
        expect(page.get_by_text("The fastest so far")).to_be_visible()
        early = page.evaluate(_POINTS)
        expect(page.get_by_label("Answer")).to_contain_text(
            re.compile("(Use|Keep) batch size .* baseline")
        )
        (job,) = service.client.jobs()
        assert (
            0 < early <= page.evaluate(_POINTS) == len({trial.batch_size for trial in job.trials()})
        )
        expect(page.get_by_role("heading", name="Where a step's time goes")).to_be_visible()
        button(page, "Copy code").click()
        assert page.evaluate("navigator.clipboard.readText()") == job.report.snippet()
        assert (
            batchfit.Report.model_validate_json(downloaded(page, button(page, "JSON")))
            == job.report
        )
        audit(page)


@pytest.mark.long
def test_the_example_starts_with_one_click_and_can_be_cancelled(page, tmp_path):
    with serving(tmp_path) as service:
        page.goto(service.link)
        button(page, "Run the example").click()
        expect(page.get_by_text("The fastest so far")).to_be_visible()
        button(page, "Cancel").click()
        expect(page.locator("h1 + .badge")).to_have_text("cancelled")
        assert [job.status for job in service.client.jobs()] == ["cancelled"]


def test_a_shared_address_survives_signing_in_and_a_viewer_gets_no_buttons(page, service):
    page.expected = ["status of 401"]
    job = service.client.publish(made_report("shared", verdict="inconclusive"))
    page.goto(f"{service.url}/#/jobs/{job.id}")
    audit(page)
    for token in ("wrong", (service.home / "viewer-token").read_text().strip()):
        page.get_by_label("Token").fill(token)
        button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="shared")).to_be_visible()
    expect(page.get_by_label("Lookup")).to_contain_text("will not get this answer")
    expect(button(page, "Rerun")).to_be_hidden()
    expect(button(page, "Continue")).to_be_hidden()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.long
def test_a_live_page_recovers_when_the_service_comes_back(page, tmp_path):
    page.expected = ["net::ERR_"]
    with serving(tmp_path) as service:
        job = service.client.submit(stand_in({"cpu_launch": 300}, 64))
        visit(page, service, f"jobs/{job.id}")
        expect(page.get_by_text("The fastest so far")).to_be_visible()
    expect(page.get_by_text("Reconnecting")).to_be_visible()
    with serving(tmp_path, port=service.port) as service:
        expect(page.get_by_label("Answer")).to_be_visible()
        expect(page.get_by_text("Reconnecting")).to_be_hidden()
        expect(page.locator("tbody tr")).to_have_count(len(service.client.job(job.id).trials()))


def test_markup_in_a_name_a_log_and_an_error_is_text(page, service):
    spec, _ = watched(
        service.home, {"says": _MARKUP.replace("/", ""), "raises": "<i>broken"}, name=_MARKUP
    )
    visit(page, service, "new")
    button(page, "Paste a descriptor").click()
    page.get_by_label("Descriptor").fill(json.dumps(spec))
    button(page, "Start tuning").click()
    expect(page.get_by_label("Error")).to_contain_text("RuntimeError: <i>broken")
    page.get_by_text("Logs").click()
    expect(page.locator("details pre").first).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("h1")).to_have_text(_MARKUP)
    expect(page.locator("main img, main b, main i")).to_have_count(0)
    audit(page)
    address = page.url
    button(page, "Rerun").click()
    expect(page).not_to_have_url(address)


def test_search_sort_page_and_compare_with_cost(page, service):
    for index in range(30):
        service.client.publish(
            made_report(f"sweep {index:02}", f"GPU {index}", 100.0 + index, "timm:sweep")
        )
    visit(page, service, "jobs")
    page.get_by_label("Search").fill("sweep")
    expect(page).to_have_url(re.compile("search=sweep"))
    button(page, "Job").click()
    expect(page.locator("tbody tr").first).to_contain_text("sweep 00")
    page.get_by_label("Choose sweep 00").check()
    button(page, "Next").click()
    page.get_by_label("Choose sweep 29").check()
    audit(page)
    button(page, "Compare (2)").click()
    page.get_by_label("GPU 0").fill("0.36")
    page.get_by_label("GPU 29").fill("3.6")
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text(
        [re.compile("sweep 29.*fastest"), re.compile("sweep 00.*cheapest 1$")]
    )
    audit(page)
    page.goto(f"{service.url}/#/recommendations?search=sweep&sort=-samples_per_second")
    expect(page.locator("tbody tr").first).to_contain_text("GPU 29")
    audit(page)
    page.get_by_role("link", name="Compare devices").first.click()
    expect(page.get_by_role("heading", name="Speed and cost")).to_be_visible()
    page.goto(f"{service.url}/#/jobs?status=running&search=sweep")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


@pytest.mark.long
def test_a_published_job_is_rerun_here_and_a_hidden_tab_catches_up(page, service):
    report = made_report()
    spec = batchfit.Spec.load(stand_in(most=256, device="cuda") | {"root": "/on/a/laptop"})
    job = service.client.publish(report.model_copy(update={"spec": spec}))
    visit(page, service, f"jobs/{job.id}")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    streams = []
    page.on("request", lambda request: request.url.endswith("/events") and streams.append(request))
    page.evaluate(hide, True)
    button(page, "Rerun").click()
    expect(page).not_to_have_url(re.compile(job.id))
    service.client.job(page.url.rpartition("/")[2]).wait(120)
    assert streams == []
    page.evaluate(hide, False)
    expect(page.get_by_text("succeeded")).to_be_visible()


@pytest.mark.long
def test_devices_show_their_work_and_the_api_is_described(page, service):
    page.expected = ["status of 404"]
    visit(page, service, "devices")
    card = page.locator("section", has_text="Stand-in A100")
    expect(card).to_contain_text("idle")
    jobs = [
        service.client.submit(stand_in({"launch": 999} | ENDLESS, 65536, device="cuda", name=name))
        for name in ("first", "second")
    ]
    expect(card).to_contain_text(re.compile(r"16.00 GiB.*Runningfirst.*Queue \(1\)second"))
    audit(page)
    for job in jobs[::-1]:
        job.cancel()
    page.goto(f"{service.url}/docs")
    page.get_by_text("/api/v1/comparisons").click()
    expect(page.get_by_text("purchase_price")).to_be_visible()
    audit(page)
    page.goto(f"{service.url}/#/jobs/none")
    expect(page.get_by_role("alert")).to_contain_text("there is no job 'none'")


@pytest.mark.parametrize(("typed", "sent"), [("", None), ("24", {"batch_size": "24"})])
def test_the_form_sends_a_baseline_only_if_one_was_typed(page, service, typed, sent):
    page.expected = ["status of 422"]
    visit(page, service, "new")
    page.get_by_label("Your batch size today").fill(typed)
    with page.expect_response("**/api/v1/jobs") as refused:
        button(page, "Start tuning").click()
    assert refused.value.request.post_data_json.get("baseline") == sent


def test_the_form_has_the_fields_of_generation_in_that_mode_only(page, service):
    page.expected = ["status of 422"]
    visit(page, service, "new")
    expect(page.get_by_label("New tokens")).to_be_hidden()
    page.get_by_label("Mode", exact=True).select_option("generate")
    page.get_by_label("New tokens").fill("64")
    for mode, sent in (("generate", {"new_tokens": "64"}), ("infer", None)):
        page.get_by_label("Mode", exact=True).select_option(mode)
        with page.expect_response("**/api/v1/jobs") as refused:
            button(page, "Start tuning").click()
        assert refused.value.request.post_data_json.get("dataset") == sent


def test_a_saved_page_and_a_notebook_frame_need_no_network(page, tmp_path):
    report, requests = made_report(_MARKUP), []
    (tmp_path / "report.html").write_text(report.to_html())
    (tmp_path / "notebook.html").write_text(report._repr_html_())
    page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(_MARKUP)
    assert page.evaluate(_POINTS) == 5
    assert (
        next(csv.DictReader(downloaded(page, button(page, "CSV")).splitlines()))["name"]
        == f"'{_MARKUP}"
    )
    audit(page)
    page.goto((tmp_path / "notebook.html").as_uri())
    expect(page.frame_locator("iframe").get_by_label("Answer")).to_contain_text(
        "Use batch size 256"
    )
    assert set(requests) <= {"file", "data", "blob"}
