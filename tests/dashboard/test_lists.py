"""The lists, the devices and the API's page, in real Chromium."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from batchfit._process.clock import JobClock
from batchfit._process.device_lock import DeviceLock
from browsing import button, on_screen, visit
from made_reports import full_report, made_report
from running_service import serving
from support import ENDLESS, stand_in

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]


def test_a_job_is_deleted_after_asking_and_the_list_is_as_it_was_left(page, service):
    job, _ = (service.client.publish(made_report(name)) for name in ("unwanted", "wanted too"))
    visit(page, service, "recommendations?search=wanted")
    for name in ("unwanted", "wanted too"):
        page.get_by_label(f"Choose {name}").check()
    page.get_by_role("link", name="unwanted").click()
    for answer in ("Keep it", "Delete job"):
        assert service.client.job(job.id).status == "succeeded"
        button(page, "Delete").click()
        expect(page.get_by_role("dialog")).to_contain_text("its stored answer go too")
        button(page, answer).click()
        if answer == "Keep it":
            expect(button(page, "Delete")).to_be_focused()
    expect(page).to_have_url(f"{service.url}/#/recommendations?search=wanted")
    expect(page.get_by_text("Deleted unwanted.")).to_be_visible()
    assert list(service.client.recommendations(name="unwanted")) == []
    page.get_by_label("Search").fill("no such job")
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.get_by_label("Choose wanted too")).to_be_checked()
    button(page, "Untick wanted too").click()
    expect(button(page, "Compare")).to_be_disabled()


def test_each_column_sorts_by_what_it_shows_and_the_served_answer_is_marked(page, service):
    for name, model, rate in (("order 106", "timm:b9", 5), ("order 16", "timm:b10", 9)):
        service.client.publish(report := made_report(name, rate=rate, model=model))
    service.client.publish(report._of_failure(made_report("order 2").spec, "model_error", "no"))
    visit(page, service, "jobs?search=order")
    titles = page.locator("td.title > a")
    for column, numbers in (("Job", (2, 16, 106)), ("Model", (106, 16, 2))):
        button(page, column).click()
        expect(titles).to_have_text([f"order {number}" for number in numbers])
    for numbers in ((16, 106, 2), (106, 16, 2)):
        button(page, "Samples/s").click()
        expect(titles).to_have_text([f"order {number}" for number in numbers])

    # Beside other tests a real job finds its device busy, and such an answer is never served.
    real = service.client.submit(stand_in({"cpu_sample": 0.5}, 1)).wait(120)
    best = real.recommendation._replace(quiet=True, confirmed=True, verdict="use")
    for name in ("asked first", "asked again"):
        spec = real.spec.model_copy(update={"name": name})
        service.client.publish(real._replace(spec=spec, recommendation=best, devices=[best]))
    page.goto(f"{service.url}/#/recommendations?search=asked")
    expect(page.locator("td.title")).to_have_text(["asked againserved", "asked first"])


def test_back_and_a_shared_address_keep_the_page_the_ticks_and_the_place(page, service):
    for index in range(55):
        service.client.publish(made_report(f"paged {index:02}"))
    visit(page, service, "jobs?search=paged&sort=name&page=2")
    expect(page.get_by_text("Page 2 of 3 · 55 in all")).to_be_visible()
    page.get_by_label("Choose paged 45").check()
    (link := page.get_by_role("link", name="paged 45")).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    expect(page.get_by_label("Answer")).to_be_visible()
    page.go_back()
    expect(page.get_by_label("Choose paged 45")).to_be_checked()
    assert page.evaluate("scrollY") == place > 0
    button(page, "Previous").click()
    expect(page.locator("tbody tr").first).to_contain_text("paged 00")
    expect(page.locator("tbody tr").first).to_be_in_viewport()
    page.goto(f"{service.url}/#/recommendations?search=paged&sort=bad&cursor=x&mode=y&page=99")
    expect(page.get_by_text("Page 3 of 3")).to_be_visible()
    button(page, "Previous").click()
    expect(page.get_by_text("Page 2 of 3")).to_be_visible()
    button(page, "Next").click()
    expect(button(page, "Next")).to_be_disabled()
    expect(button(page, "Previous")).to_be_focused()


def test_a_refresh_moves_neither_the_focus_nor_the_scroll_and_times_advance(page, service):
    service.client.publish(made_report("focus first"))
    page.clock.install()
    visit(page, service, "jobs?search=focus")
    page.get_by_role("link", name="focus first").focus()
    page.evaluate("document.styleSheets[1].insertRule('.list table { width: 3000px }')")
    page.evaluate("document.querySelector('.scroll').scrollLeft = 40")
    service.client.publish(made_report("focus second"))
    page.clock.fast_forward("05:30")
    expect(page.locator("tbody time")).to_have_text([re.compile(r"\d min ago")] * 2)
    expect(page.get_by_role("link", name="focus first")).to_be_focused()
    assert page.evaluate("document.querySelector('.scroll').scrollLeft") == 40
    page.clock.fast_forward("01:00:00")
    expect(page.locator("tbody time")).to_have_text(["1 h ago"] * 2)


def test_a_phone_shows_every_answer_and_can_sort(page, service):
    service.client.publish(full_report("phone " + "x" * 80, options={"channels_last": True}))
    page.set_viewport_size({"width": 375, "height": 800})
    visit(page, service)
    for path in ("jobs", "recommendations"):
        page.goto(f"{service.url}/#/{path}?search=phone")
        button(page, "Samples/s").click()
        expect(page.locator("tbody tr").first).to_contain_text("256 · fp32channels_last")
        assert on_screen(page.locator("td, th"))
        assert page.get_by_role("checkbox").first.bounding_box()["width"] >= 24


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_lists_devices_and_an_outage_on_postgresql(page, tmp_path, database_url):
    # uvicorn answers 500 to a request that it cuts off as it stops.
    page.expected = ["net::ERR_", "status of 500"]
    with serving(tmp_path, "--database", database_url) as service:
        for name in ("Zulu", "Überprüfung", None, "alpha"):
            job = service.client.publish(made_report(name, "Quadro"))
        visit(page, service, "recommendations")
        button(page, "Job").click()
        titles = page.locator("td.title > a")
        expect(titles).to_have_text(["alpha", "torchvision:resnet18", "Überprüfung", "Zulu"])
        page.goto(f"{service.url}/#/jobs?search=überprüfung+quadro")
        expect(titles).to_have_text(["Überprüfung"])

        page.goto(f"{service.url}/#/devices")
        expect(page.get_by_text("idle").first).to_be_visible()
        for index in range(8):
            service.client.submit(stand_in(ENDLESS, 65536, name=f"work {index}"))
        card = page.locator("section", has_text="work 0").first
        expect(card).to_contain_text(re.compile(r"measuring.*Runningwork 0Queue \(7\)work 1"))
        expect(card.get_by_role("link", name="and 2 more")).to_be_visible()
        (other := page.context.new_page()).goto(f"{service.url}/#/jobs/{job.id}")
        expect(other.get_by_label("Lookup")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("does not answer")
    expect(page.locator("main")).not_to_contain_text("measuring")
    button(other, "Rerun").click()
    expect(other.get_by_role("alert")).to_contain_text("does not answer")
    with serving(tmp_path, "--database", database_url, port=service.port):
        expect(other.get_by_role("alert")).to_have_count(0)


def test_each_of_several_devices_says_who_has_it(page, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHFIT_LOCKS", str(tmp_path / "locks"))
    with (
        serving(tmp_path, STAND_IN_CARD="Stand-in A100", STAND_IN_CARDS="2") as service,
        contextlib.closing(DeviceLock(JobClock(60))) as lock,
    ):
        lock.take("cuda:1")
        visit(page, service, "devices")
        cards = page.locator("section", has_text="Stand-in A100")
        expect(cards.locator(".badge")).to_have_text(["idle", "in use"])
        for n in (0, 1):
            job = service.client.submit(
                stand_in(ENDLESS, 65536, device=f"cuda:{n}", name=f"on {n}")
            )
        expect(cards.last).to_contain_text("a job outside this serviceWaiting for iton 1")
        expect(cards.locator(".badge")).to_have_text(["measuring", "in use"])
        assert service.http.get(f"/views/jobs/{job.id}").json()["headline"].startswith("Waiting")
        lock.close()
        expect(cards.locator(".badge")).to_have_text(["measuring", "measuring"])
        page.goto("about:blank")


def test_like_gpus_of_two_nodes_each_show_their_own_work(page, service):
    """Ray's half of the executors' contract shows that a cluster lists them so."""

    card = next(
        d for d in service.http.get("/api/v1/devices").json()["items"] if d["kind"] == "cuda"
    )
    nodes = {"north": "a" * 32, "south": None}
    items = [card | {"node": node, "running_job": job} for node, job in nodes.items()]
    page.route("**/api/v1/devices", lambda route: route.fulfill(json={"items": items}))
    visit(page, service, "devices")
    expect(page.locator("section", has_text="Stand-in A100")).to_contain_text(
        ["cuda:0 on northmeasuring", "cuda:0 on southidle"]
    )
    page.goto("about:blank")  # or its next refresh may meet a route that is being removed


def test_the_api_page_has_no_raw_text_and_a_missing_job_offers_no_retry(page, service):
    page.expected = ["status of 404"]
    visit(page, service, "api")
    expect(page.get_by_text("Answers 200: Page of Job.")).to_have_count(1)
    expect(page.locator("main")).not_to_contain_text(re.compile(r"`|Page_|: any\."))
    page.goto(f"{service.url}/#/jobs/none")
    expect(page.get_by_role("alert").locator("a, button")).to_have_text(["All jobs"])
