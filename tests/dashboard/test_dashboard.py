"""The dashboard in real Chromium. Every test also fails on a console error."""

import csv
import functools
import json
import os
import re
import shutil

import httpx2
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

import batchfit
from batchfit._units import format_bytes, format_rate
from made_reports import full_report, made_report
from running_service import serving
from support import ENDLESS, need, run_command, stand_in, watched

pytestmark = pytest.mark.xdist_group("dashboard")
_MARKUP = "=1+1 </script><img src=x onerror=alert(1)><b>bold</b>"
_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-quic")
_POINTS = "Chart.getChart(document.querySelector('canvas')).data.datasets[0].data.length"
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def page(browser):
    """A test may list in `page.expected` the refusals that it provokes."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.expected = ()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("dialog", lambda dialog: errors.append("a script ran") or dialog.dismiss())
        yield page
    assert [error for error in errors if not any(words in error for words in page.expected)] == []


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    base = tmp_path_factory.mktemp("dashboard")
    with serving(base, "--allow-code", base, STAND_IN_CARD="Stand-in A100") as running:
        yield running


def _open(page, service, path=""):
    page.goto(service.link)
    expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
    page.goto(f"{service.url}/#/{path}")


def _audit(page):
    """In both themes, and at a phone's width."""
    for scheme, width in (("dark", 375), ("light", 1280)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        found = Axe().run(page).response["violations"]
        serious = [
            (v["id"], v["nodes"][0]["html"])
            for v in found
            if v["impact"] in ("serious", "critical")
        ]
        assert (serious, page.evaluate("document.documentElement.scrollWidth")) == ([], width)


def _button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def _downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text()


def test_sign_in_submit_a_real_job_watch_it_and_read_the_answer(page, tmp_path):
    page.expected = ["status of 422"]
    with serving(tmp_path) as service:
        page.goto(service.link)
        expect(_button(page, "Run the example")).to_be_visible()
        assert (page.url, page.evaluate("document.cookie")) == (f"{service.url}/#/", "")
        _audit(page)
        page.get_by_role("link", name="New job").click()
        page.get_by_label("Model", exact=True).fill("torchvision:resnet18")
        page.get_by_label("Shape of a sample").fill("3x32x32")
        page.get_by_label("Mode", exact=True).select_option("infer")
        page.get_by_label("fp32").check()
        page.get_by_label("Largest batch size").fill("64")
        page.get_by_label("Memory").fill("8G")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Memory")).to_have_accessible_description(
            re.compile("write 8GB or 8GiB")
        )
        expect(page.get_by_label("Memory")).to_be_focused()
        _audit(page)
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
        _button(page, "Copy code").click()
        assert page.evaluate("navigator.clipboard.readText()") == job.report.snippet()
        assert (
            batchfit.Report.model_validate_json(_downloaded(page, _button(page, "JSON")))
            == job.report
        )
        _audit(page)


@pytest.mark.long
def test_the_example_starts_with_one_click_and_can_be_cancelled(page, tmp_path):
    with serving(tmp_path) as service:
        page.goto(service.link)
        _button(page, "Run the example").click()
        expect(page.get_by_text("The fastest so far")).to_be_visible()
        _button(page, "Cancel").click()
        expect(page.locator("h1 + .badge")).to_have_text("cancelled")
        assert [job.status for job in service.client.jobs()] == ["cancelled"]


def test_a_shared_address_survives_signing_in_and_a_viewer_gets_no_buttons(page, service):
    page.expected = ["status of 401"]
    job = service.client.publish(made_report("shared"))
    page.goto(f"{service.url}/#/jobs/{job.id}")
    _audit(page)
    for token in ("wrong", (service.home / "viewer-token").read_text().strip()):
        page.get_by_label("Token").fill(token)
        _button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="shared")).to_be_visible()
    expect(_button(page, "Rerun")).to_be_hidden()
    _button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.long
def test_a_live_page_recovers_when_the_service_comes_back(page, tmp_path):
    page.expected = ["net::ERR_"]
    with serving(tmp_path) as service:
        job = service.client.submit(stand_in({"cpu_launch": 300}, 64))
        _open(page, service, f"jobs/{job.id}")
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
    _open(page, service, "new")
    _button(page, "Paste a descriptor").click()
    page.get_by_label("Descriptor").fill(json.dumps(spec))
    _button(page, "Start tuning").click()
    expect(page.get_by_label("Error")).to_contain_text("RuntimeError: <i>broken")
    page.get_by_text("Logs").click()
    expect(page.locator("details pre").first).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("h1")).to_have_text(_MARKUP)
    expect(page.locator("main img, main b, main i")).to_have_count(0)
    _audit(page)
    address = page.url
    _button(page, "Rerun").click()
    expect(page).not_to_have_url(address)


def test_search_sort_page_and_compare_with_cost(page, service):
    for index in range(30):
        service.client.publish(
            made_report(f"sweep {index:02}", f"Card {index}", 100.0 + index, "timm:sweep")
        )
    _open(page, service, "jobs")
    page.get_by_label("Search").fill("sweep")
    expect(page).to_have_url(re.compile("search=sweep"))
    _button(page, "Job").click()
    expect(page.locator("tbody tr").first).to_contain_text("sweep 00")
    page.get_by_label("Choose sweep 00").check()
    _button(page, "Next").click()
    page.get_by_label("Choose sweep 29").check()
    _audit(page)
    _button(page, "Compare (2)").click()
    page.get_by_label("Card 0").fill("0.36")
    page.get_by_label("Card 29").fill("3.6")
    page.reload()
    expect(page.locator("tbody tr")).to_contain_text(
        [re.compile("sweep 29.*fastest"), re.compile("sweep 00.*cheapest 1$")]
    )
    _audit(page)
    page.goto(f"{service.url}/#/recommendations?search=sweep&sort=-samples_per_second")
    expect(page.locator("tbody tr").first).to_contain_text("Card 29")
    _audit(page)
    page.get_by_role("link", name="Compare devices").first.click()
    expect(page.get_by_role("heading", name="Speed and cost")).to_be_visible()
    page.goto(f"{service.url}/#/jobs?status=running&search=sweep")
    expect(page.get_by_text("Nothing matches")).to_be_visible()


@pytest.mark.long
def test_a_published_job_is_rerun_here_and_a_hidden_tab_catches_up(page, service):
    report = made_report()
    spec = batchfit.Spec.load(stand_in(device="cuda") | {"root": "/on/a/laptop"})
    job = service.client.publish(report.model_copy(update={"spec": spec}))
    _open(page, service, f"jobs/{job.id}")
    hide = """hidden => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    streams = []
    page.on("request", lambda request: request.url.endswith("/events") and streams.append(request))
    page.evaluate(hide, True)
    _button(page, "Rerun").click()
    expect(page).not_to_have_url(re.compile(job.id))
    service.client.job(page.url.rpartition("/")[2]).wait(120)
    assert streams == []
    page.evaluate(hide, False)
    expect(page.get_by_text("succeeded")).to_be_visible()


@pytest.mark.long
def test_devices_show_their_work_and_the_api_is_described(page, service):
    page.expected = ["status of 404"]
    jobs = [
        service.client.submit(stand_in({"launch": 999} | ENDLESS, 65536, device="cuda"))
        for _ in "12"
    ]
    _open(page, service, "devices")
    card = page.locator("section", has_text="Stand-in A100")
    expect(card).to_contain_text(
        re.compile(f"16.00 GiB.*Running{jobs[0].id[:8]}Queue \\(1\\){jobs[1].id[:8]}")
    )
    _audit(page)
    for job in jobs[::-1]:
        job.cancel()
    page.goto(f"{service.url}/docs")
    page.get_by_text("/api/v1/comparisons").click()
    expect(page.get_by_text("purchase_price")).to_be_visible()
    _audit(page)
    page.goto(f"{service.url}/#/jobs/none")
    expect(page.get_by_role("alert")).to_contain_text("there is no job 'none'")


def _rows_in(frame):
    """The facts as `label: value: note`, and the cells of the trials."""
    expect(frame.get_by_label("Answer")).to_be_visible()
    texts = "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    facts = [": ".join(parts) for parts in frame.locator("dl > div").evaluate_all(texts)]
    return facts, frame.locator("tr").evaluate_all(texts)


def test_the_terminal_markdown_and_every_page_show_the_same_rows(page, service, tmp_path):
    report = full_report("same rows")
    job = service.client.publish(report)
    _open(page, service, f"jobs/{job.id}")
    facts, trials = _rows_in(page)
    _audit(page)
    assert len(facts) == 37
    assert {
        "Latency: p50 250 ms, p95 1.3 s",
        "fp32 on cpu: 200 samples/s at batch size 1",
        "Memory per sample: 5,120 KiB: measured",
        "Waiting for data: 142 ms: 36%",
    } <= set(facts)
    assert trials[6][1:] == [
        *("4096", "fp32 on Stand-in A100", "-", "-", "-", "oom", "no *room* at | all")
    ]

    def shown(output):
        home = os.environ | {"BATCHFIT_HOME": str(service.home)}
        return run_command("jobs", "show", job.id, "--format", output, env=home).stdout

    markdown = shown("markdown").splitlines()
    unescaped = functools.partial(re.sub, r"\\(.)", r"\1")
    assert [unescaped(line[2:]) for line in markdown if line.startswith("- ")] == facts
    table = [line[2:-2].split(" | ") for line in markdown if re.match(r"\| [^-]", line)]
    assert [list(map(unescaped, row)) for row in table] == trials

    sentence, printed_trials, _, *sections, _ = shown("text").split("\n\n")
    assert sentence == page.locator(".sentence").inner_text()
    headings, _, *lines = (line.split() for line in printed_trials.splitlines())
    assert [headings, *lines] == [" ".join(row).split() for row in trials]
    assert [re.sub("  +", ": ", line) for line in "\n".join(sections).splitlines()] == facts

    (tmp_path / "report.html").write_text(report.to_html())
    (tmp_path / "notebook.html").write_text(report._repr_html_())
    page.goto((tmp_path / "report.html").as_uri())
    assert _rows_in(page) == (facts, trials)
    page.goto((tmp_path / "notebook.html").as_uri())
    assert _rows_in(page.frame_locator("iframe")) == (facts, trials)


def test_lists_and_axes_write_numbers_as_the_rows_do(page, service):
    values = [0.0123, 1.5, 99.96, 12345.6, 5 * 2**20, 12.7 * 2**20, 1000 * 2**20, 3.456 * 2**30]
    _open(page, service)
    script = "all => import('/static/format.js').then(f => all.map(v => [f.figure(v), f.bytes(v)]))"
    assert page.evaluate(script, values) == [[format_rate(v), format_bytes(v)] for v in values]


def test_a_jobs_view_needs_a_token_and_is_no_part_of_the_api(service):
    url = f"{service.url}/views/jobs/{service.client.publish(made_report()).id}"
    viewer = {"Authorization": f"Bearer {(service.home / 'viewer-token').read_text().strip()}"}
    answers = [httpx2.get(url, headers=headers, trust_env=False) for headers in ({}, viewer)]
    assert [answer.status_code for answer in answers] == [401, 200]
    assert "/views" not in service.http.get("/openapi.json").text


def test_a_saved_page_and_a_notebook_frame_need_no_network(page, tmp_path):
    report, requests = made_report(_MARKUP), []
    (tmp_path / "report.html").write_text(report.to_html())
    (tmp_path / "notebook.html").write_text(report._repr_html_())
    page.on("request", lambda request: requests.append(request.url.partition(":")[0]))
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_have_text(_MARKUP)
    assert page.evaluate(_POINTS) == 5
    assert (
        next(csv.DictReader(_downloaded(page, _button(page, "CSV")).splitlines()))["name"]
        == f"'{_MARKUP}"
    )
    _audit(page)
    page.goto((tmp_path / "notebook.html").as_uri())
    expect(page.frame_locator("iframe").get_by_label("Answer")).to_contain_text(
        "Use batch size 256"
    )
    assert set(requests) <= {"file", "data", "blob"}
