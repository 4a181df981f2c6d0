"""What a job's page says, in real Chromium, beside the terminal and Markdown."""

import functools
import os
import re

import httpx2
import pytest
from playwright.sync_api import expect

import batchfit
from batchfit._units import format_bytes, format_rate
from browsing import PHONE, audit, button, visit
from kinds_of_report import training_report
from made_reports import compared_report, full_report, made_report
from support import run_command, stand_in

pytestmark = pytest.mark.xdist_group("dashboard")
_CURVES = """Object.fromEntries(Chart.getChart(document.querySelector('canvas')).data.datasets
    .map(set => [set.label, set.data.map(point => point.x)]))"""


def _rows_in(frame):
    """The facts as `label: value; note`, and the cells of the trials."""
    expect(frame.get_by_label("Answer")).to_be_visible()
    texts = "rows => rows.map(row => [...row.children].map(cell => cell.textContent))"
    listed = frame.locator("dl > div").evaluate_all(texts)
    facts = [f"{label}: {'; '.join(parts)}" for label, *parts in listed]
    return facts, frame.locator("tr").evaluate_all(texts)


def _printed(service, *arguments):
    return run_command(*arguments, env=os.environ | {"BATCHFIT_HOME": str(service.home)}).stdout


def _common_rows(page, service, report, tmp_path):
    """The job page's rows, once every other display is seen to show the same."""
    job = service.client.publish(report)
    visit(page, service, f"jobs/{job.id}")
    facts, trials = _rows_in(page)
    audit(page)
    shown = functools.partial(_printed, service, "jobs", "show", job.id, "-v", "--format")
    markdown = shown("markdown").splitlines()
    unescaped = functools.partial(re.sub, r"\\(.)", r"\1")
    assert [unescaped(line[2:]) for line in markdown if line.startswith("- ")] == facts
    table = [line[2:-2].split(" | ") for line in markdown if re.match(r"\| [^-]", line)]
    assert [list(map(unescaped, row)) for row in table] == trials

    sentence, printed_trials, _, *sections = shown("text").split("\n\n")
    sections = sections[: len(sections) - len(report.warnings)]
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
    page.goto(f"{service.url}/#/jobs/{job.id}")
    expect(page.get_by_label("Answer")).to_be_visible()
    return facts, trials


def test_every_display_shows_the_same_rows_of_a_first_release_report(page, service, tmp_path):
    facts, trials = _common_rows(page, service, full_report("same rows"), tmp_path)
    assert len(facts) == 39
    assert {
        "Batch size: 256; confirmed, with 2 accumulation steps",
        "Gain: 1.50x; over batch size 16",
        "Baseline: batch size 16 in fp32",
        "Latency: p50 250 ms, p95 1.3 s",
        "fp32 on cpu: 200 samples/s at batch size 1",
        "Memory per sample: 5,120 KiB; measured",
        "Waiting for data: 142 ms; 36%",
    } <= set(facts)
    assert trials[6][-2:] == ["oom", "no *room* at | all"]
    assert page.evaluate(_CURVES)["failed"] == [4096]


@pytest.mark.long
def test_every_display_shows_a_proven_gain_and_the_trials_behind_it(page, service, tmp_path):
    facts, trials = _common_rows(page, service, compared_report("proven"), tmp_path)
    assert {
        "Batch size to use: 256; confirmed",
        "Gain: 1.10x; between 1.04x and 1.17x, end to end, over batch size 16",
        "Gain of the model alone: 1.50x; between 1.42x and 1.58x",
        "Baseline: batch size 16 in fp32; what you run now",
        "Its samples/s: 667; 582 with your loader",
    } <= set(facts)
    assert [row[-2:] for row in trials[6:]] == [
        ["ok", "comparison with the baseline; resumed"],
        ["interrupted", ""],
        ["ok", "recheck of a size that worked"],
    ]
    curves = {"fp32": [1, 4, 16, 64, 256], "baseline": [16], "recommended": [256]}
    assert page.evaluate(_CURVES) == curves
    expect(page.locator(".badge.bad")).to_have_count(0)
    page.goto(f"{service.url}/#/jobs?search=proven")
    expect(page.locator("tbody tr")).to_contain_text([re.compile("256 · fp32.*1.10x")])


@pytest.mark.long
@pytest.mark.parametrize("screen", [PHONE, {"width": 1280, "height": 800}], ids=["phone", "laptop"])
def test_the_first_screen_has_the_runs_time_the_patch_the_losses_and_the_memory(
    page, service, screen
):
    page.set_viewport_size(screen)
    visit(page, service, f"jobs/{service.client.publish(training_report('first screen')).id}")
    losses = page.get_by_label("Loss against samples")
    for part in (
        page.get_by_text("Your run takes about 41 min; with this, about 17 min."),
        page.get_by_text("start, training, validation, saving, all epochs, end"),
        *(button(page, f"{verb} patch") for verb in ("Copy", "Download")),
        losses,
    ):
        expect(part).to_be_in_viewport(ratio=1)
    drawn = "canvas => Chart.getChart(canvas).data.datasets.map(set => [set.label, set.data[3].y])"
    assert losses.evaluate(drawn) == [["yours: 16", 0.5], ["256 at rate 0.04", 0.5]]
    if screen == PHONE:
        button(page, "Why").click()
    expect(page.get_by_text("Use batch size 256 in fp32 on a stand-in.")).to_be_visible()
    page.goto(f"{service.url}/#/jobs?search=first+screen")
    expect(page.locator("tbody tr").first).to_contain_text("2.41x41 min to 17 min")


@pytest.mark.long
def test_a_wide_interval_does_not_flatten_the_chart(page, service):
    job = service.client.publish(made_report(samples_per_second_interval=(1, 8e6)))
    visit(page, service, f"jobs/{job.id}")
    expect(page.get_by_label("Answer")).to_be_visible()
    assert page.evaluate("Chart.getChart(document.querySelector('canvas')).scales.y.max") <= 2000


@pytest.mark.long
def test_an_inconclusive_result_is_advice_nowhere(page, service):
    report = compared_report("barely begun", verdict="inconclusive", seconds_needed=900)
    job = service.client.publish(report)
    visit(page, service, f"jobs/{job.id}")
    assert _rows_in(page)[0][0] == "Best so far: 256; inconclusive, the search needs about 15 min"
    expect(page.locator("h1 + .badge")).to_have_text("inconclusive")
    expect(page.locator("tr.chosen").or_(button(page, "Copy code"))).to_have_count(0)
    assert set(page.evaluate(_CURVES)) == {"fp32", "baseline", "best so far"}
    audit(page)
    for path in ("jobs?search=barely", f"compare?job={job.id}"):
        page.goto(f"{service.url}/#/{path}")
        expect(page.locator("tbody tr")).to_contain_text([re.compile("barely.*inconclusive")])
        expect(page.locator("tbody")).not_to_contain_text(re.compile("256 ·|1.10x"))
    listed = _printed(service, "jobs", "list", "--search", "barely")
    assert ("inconclusive" in listed, "fp32" in listed) == (True, False)


@pytest.mark.parametrize(
    ("ending", "best", "suggested"),
    [
        ({"stop_reason": "time_limit"}, {"verdict": "inconclusive", "seconds_needed": 850}, "15m"),
        ({"stop_reason": "time_limit"}, {}, "10m"),
        ({}, {}, None),
    ],
)
def test_continue_is_offered_to_an_unfinished_search(page, service, ending, best, suggested):
    job = service.client.publish(made_report(**best).model_copy(update=ending))
    visit(page, service, f"jobs/{job.id}")
    expect(page.get_by_label("Answer")).to_be_visible()
    offered = [field.input_value() for field in page.get_by_label("More time").all()]
    assert offered == ([suggested] if suggested else [])


@pytest.mark.long
def test_a_cancelled_job_is_continued_and_a_refusal_gives_its_reason(page, service):
    page.expected = ["status of 422", "status of 409"]
    job = service.client.submit(stand_in({"cpu_launch": 300}, 64))
    visit(page, service, f"jobs/{job.id}")
    expect(page.get_by_text("The fastest so far")).to_be_visible()
    expect(button(page, "Continue")).to_have_count(0)
    button(page, "Cancel").click()
    time = page.get_by_label("More time")
    expect(time).to_have_value("10m")
    time.fill("soon")
    button(page, "Continue").click()
    expect(time).to_have_accessible_description(re.compile("a duration such as 90s"))
    expect(page.get_by_label("Lookup")).to_contain_text("will not get this answer")
    audit(page)
    time.fill("3m")
    button(page, "Continue").click()
    expect(page.get_by_role("link", name="continues an earlier job")).to_be_visible()
    expect(page.locator("tbody tr").first).to_contain_text("resumed")
    continued = service.client.job(page.url.rpartition("/")[2]).cancel()
    assert continued.spec.limits.time == 180
    job.delete()
    page.reload()
    expect(page.get_by_text("continues a job that was deleted")).to_be_visible()

    spec = batchfit.Spec.load(stand_in({"cpu_launch": 300}, 256))
    elsewhere = made_report(verdict="inconclusive").model_copy(update={"spec": spec})
    page.goto(f"{service.url}/#/jobs/{service.client.publish(elsewhere).id}")
    expect(page.get_by_text("published")).to_be_visible()
    with page.expect_response("**/resume") as refusal:
        button(page, "Continue").click()
    assert refusal.value.status == 409
    expect(time).to_have_accessible_description(refusal.value.json()["detail"])


@pytest.mark.long
def test_the_page_says_whether_a_lookup_gets_its_answer(page, service):
    report = service.client.submit(stand_in({"launch": 2}, device="cuda")).wait(120)

    def published(**changes):
        best = report.recommendation.model_copy(update={"quiet": True, "confirmed": True} | changes)
        job = service.client.publish(
            report.model_copy(update={"recommendation": best, "devices": [best]})
        )
        return job.id

    busy, older, newer = published(quiet=False), published(), published(reason="Again.")
    visit(page, service, f"jobs/{busy}")
    reasons = service.http.get(f"/api/v1/jobs/{busy}/serving").json()["reasons"]
    assert "busy" in [reason["code"] for reason in reasons]
    expect(page.get_by_label("Lookup").locator("li")).to_have_text([r["message"] for r in reasons])
    page.goto(f"{service.url}/#/jobs/{older}")
    page.get_by_role("link", name="See that job").click()
    expect(page).to_have_url(re.compile(newer))
    expect(page.get_by_label("Lookup")).to_contain_text("gets this answer, without tuning again")


def test_lists_and_axes_write_numbers_as_the_rows_do(page, service):
    values = [0.0123, 1.5, 99.96, 12345.6, 5 * 2**20, 12.7 * 2**20, 1000 * 2**20, 3.456 * 2**30]
    visit(page, service)
    script = "all => import('/static/format.js').then(f => all.map(v => [f.figure(v), f.bytes(v)]))"
    assert page.evaluate(script, values) == [[format_rate(v), format_bytes(v)] for v in values]


def test_a_jobs_view_needs_a_token_and_is_no_part_of_the_api(service):
    url = f"{service.url}/views/jobs/{service.client.publish(made_report()).id}"
    viewer = {"Authorization": f"Bearer {(service.home / 'viewer-token').read_text().strip()}"}
    answers = [httpx2.get(url, headers=headers, trust_env=False) for headers in ({}, viewer)]
    assert [answer.status_code for answer in answers] == [401, 200]
    assert "/views" not in service.http.get("/openapi.json").text
