"""Scripts, options, generation and races in every view, in real Chromium at a phone's width."""

import re

import pytest
from playwright.sync_api import expect

from batchfit import Spec
from batchfit_probe.options import OPTIONS
from browsing import audit, button, on_screen, visit
from kinds_of_report import KINDS, race_report, ranks_report

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]
_CUT_OFF = """inputs => inputs.filter(input => {
    const pen = document.createElement('canvas').getContext('2d'), style = getComputedStyle(input);
    pen.font = style.font;
    return pen.measureText(input.placeholder).width > input.clientWidth - 22;
}).map(input => input.name)"""
_POINTS = """canvas => Object.fromEntries(Chart.getChart(canvas).data.datasets
    .map(set => [set.label, set.data.map(point => point.x)]))"""


@pytest.fixture(autouse=True)
def _phone(page):
    page.set_viewport_size({"width": 375, "height": 800})


@pytest.fixture(scope="module")
def jobs(service):
    return {kind: service.client.publish(make(f"kind {kind}")).id for kind, make in KINDS.items()}


def _row(page, kind):
    return page.locator("tbody tr", has_text=f"kind {kind}")


def test_ranks_show_on_the_job_page_and_in_the_lists(page, service):
    job = service.client.publish(ranks_report("two processes"))
    visit(page, service, f"jobs/{job.id}")
    for words in ("Slowest rank", "one rank's batch", "256 x 2 ranks", "on cuda:1"):
        expect(page.locator("main")).to_contain_text(words)
    for path in ("recommendations?search=two", f"compare?job={job.id}"):
        page.goto(f"{service.url}/#/{path}")
        expect(page.locator("tbody tr", has_text="two processes")).to_contain_text("2 ranks")


def test_lists_and_the_comparison_show_what_each_kind_answers(page, service, jobs):
    rate = race_report("kind race").recommendation.learning_rate
    shown = {
        "script": "256 · as-is",
        "options": "channels_last, threads=4, 2 accumulation steps",
        "generation": "6,400 tokens/sestimated",
        "race": f"learning rate {rate:g}",
    }
    priced = "200.156 per million tokens"
    paths = {
        "jobs?search=kind": {"race": "xsooner"},
        "recommendations?search=kind": {"generation": f"{priced}at 3.6 an hour"},
        "compare?job=" + "&job=".join(jobs.values()): {"generation": "512 msthen 64 ms a token"},
    }
    visit(page, service)
    for path, own in paths.items():
        page.goto(f"{service.url}/#/{path}")
        for kind, words in (*own.items(), *shown.items()):
            expect(_row(page, kind)).to_contain_text(words)
        assert on_screen(page.locator("td, th"))
    expect(_row(page, "generation")).to_contain_text(priced)
    audit(page)


def test_a_race_neither_wins_by_speed_nor_hides_the_fastest_of_its_device(page, service, jobs):
    raced = race_report("kind race")
    by_speed = {"objective": "throughput", "name": "by speed", "baseline.learning_rate": None}
    spec = Spec.load(raced.spec, by_speed)
    rate = raced.recommendation.samples_per_second / 2
    best = raced.recommendation._replace(learning=None, learning_rate=None, samples_per_second=rate)
    service.client.publish(raced._replace(spec=spec, recommendation=best, devices=[best]))
    visit(page, service, f"jobs/{jobs['race']}")
    page.get_by_role("link", name="Compare devices").click()
    expect(page.locator("h3")).to_have_text(["timm:stand_in, train", "timm:stand_in, learning"])
    expect(page.locator("tbody tr")).to_contain_text(
        ["by speed", re.compile(r"kind race.* sto loss .*sooner")]
    )
    expect(page.locator(".badge.good")).to_have_count(0)


def test_each_page_fits_and_generation_is_drawn_against_its_limits(page, service, jobs):
    visit(page, service)
    for kind in ("script", "options", "race", "generation"):
        page.goto(f"{service.url}/#/jobs/{jobs[kind]}")
        expect(page.locator("h1")).to_have_text(f"kind {kind}")
        expect(page.get_by_label("Answer")).to_be_visible()
        assert on_screen(page.locator("dd, canvas, .legend li, pre:visible"))
    for words, answer, limit in (("the first token", 512, 600), ("each later token", 64, 80)):
        drawn = page.get_by_label(f"time for {words}").evaluate(_POINTS)
        assert (drawn["fp32"][-1], drawn["recommended"]) == (answer, [answer])
        assert drawn["limit"] == [limit, limit]


def test_the_form_offers_and_sends_only_what_applies_and_keeps_the_rest(page, service):
    page.expected = ["status of 422"]

    def sent():
        assert page.locator("input[placeholder]:visible").evaluate_all(_CUT_OFF) == []
        with page.expect_response("**/api/v1/jobs") as refused:
            button(page, "Start tuning").click()
        expect(page.locator(".field-error:visible").first).to_be_visible()
        return refused.value.request.post_data_json

    visit(page, service, "new")
    model, goal = (page.get_by_label(label, exact=True) for label in ("Model", "Goal"))
    model.fill("standin:model")
    offered = page.locator("[name=options]").evaluate_all("all => all.map(box => box.value)")
    loaders = ("workers", "pin_memory", "prefetch_factor")  # a script's are searched unasked
    assert offered == ["auto", *(name for name in OPTIONS if name not in loaders)]
    expect(page.get_by_label("A script's arguments")).to_be_hidden()
    page.get_by_label("Shape of a sample").fill("wrong")
    page.get_by_label("compile").check()
    first = {"model": {"source": "standin:model"}, "dataset": {"inputs": "wrong"}, "mode": "train"}
    first |= {"options": ["compile"], "objective": "auto"}
    assert sent() == first

    model.fill("script:train.py")
    goal.select_option("learning")
    page.get_by_label("A script's arguments").fill("--epochs 2")
    page.get_by_label("Your accumulation steps today").fill("4")
    assert sent() == {
        "model": {"source": "script:train.py", "argv": "--epochs 2"},
        "mode": "train",
        "objective": "learning",
        "baseline": {"accumulation_steps": "4"},
    }

    page.reload()
    model.fill("standin:model")
    goal.select_option("throughput")
    page.set_viewport_size({"width": 1280, "height": 800})
    assert sent() == first | {"objective": "throughput"}
    goal.select_option("learning")
    button(page, "Start over").click()
    expect(goal).to_have_value("auto")
