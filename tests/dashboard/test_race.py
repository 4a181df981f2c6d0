"""A race on the page and in the form, in real Chromium."""

import pytest
from playwright.sync_api import expect

from browsing import PHONE, audit, button, visit
from kinds_of_report import race_report

pytestmark = pytest.mark.xdist_group("dashboard")
_LINES = """canvas => Object.fromEntries(Chart.getChart(canvas).data.datasets
    .map(set => [set.label, set.data.map(point => point.y)]))"""


def test_the_page_draws_each_raced_setting_and_the_list_has_the_rate(page, service):
    best = race_report().recommendation.model_dump()
    job = service.client.publish(race_report())
    visit(page, service, f"jobs/{job.id}")
    expect(page.get_by_role("heading", name="Loss against time")).to_be_visible()
    lines, found = (
        page.get_by_label("Loss against training time").evaluate(_LINES),
        best["learning"],
    )
    assert len(lines) == sum(bool(curve["points"]) for curve in found["curves"]) + 1
    answer = next(curve for curve in found["curves"] if "answer" in curve["roles"])
    name = f"{best['batch_size']} at {best['learning_rate']:g} (recommended)"
    assert lines[name] == [found["start_loss"], *(point["loss"] for point in answer["points"])]
    assert lines["target"] == [found["target_loss"]] * 2
    times = page.get_by_label("Each setting's time to the target").locator("tbody tr")
    expect(times).to_have_count(len(found["curves"]))
    audit(page)
    visit(page, service, "")
    expect(page.get_by_text(f"learning rate {best['learning_rate']:g}")).to_be_visible()


@pytest.mark.long
def test_a_setting_that_crosses_the_target_first_and_loses_is_explained(page, service):
    report = race_report("early rival")
    race = report.recommendation.learning
    early = {"seconds": 1e-3, "steps": 1, "loss": race.target_loss}
    rival = race.curves[0]._replace(batch_size=3, roles=[], points=[early], seconds_to_target=None)
    best = report.recommendation._replace(learning=race._replace(curves=[*race.curves, rival]))
    report = report._replace(recommendation=best, devices=[best])
    page.set_viewport_size(PHONE)
    visit(page, service, f"jobs/{service.client.publish(report).id}")
    for words in ("Learning rate", "Time to loss"):
        expect(page.locator(".tiles > div", has_text=words).first).to_be_in_viewport(ratio=1)
    note = f"3 at {rival.learning_rate:g} got there first, but not in every run, or not to stay."
    expect(page.get_by_text(note)).to_be_visible()
    assert note in str(report)


def test_the_form_asks_for_the_rate_of_a_race_and_says_that_it_needs_real_data(page, service):
    page.expected = ["status of 422"]
    visit(page, service, "new")
    page.get_by_label("Goal", exact=True).select_option("throughput")
    expect(page.get_by_label("Your learning rate today")).to_be_hidden()
    page.get_by_label("Model", exact=True).fill("standin:model")
    page.get_by_label("Goal", exact=True).select_option("learning")
    page.get_by_label("Your learning rate today").fill("3e-4")
    with page.expect_response("**/api/v1/jobs") as refused:
        button(page, "Start tuning").click()
    assert refused.value.request.post_data_json["baseline"] == {"learning_rate": "3e-4"}
    expect(page.get_by_text("needs real data")).to_be_visible()
