"""A script in the form, and its command on the job's page."""

import pytest
from playwright.sync_api import expect

from browsing import audit, button, visit
from made_reports import made_report

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]


def test_the_form_takes_arguments_as_a_shell_would_and_names_a_refused_one(page, service):
    page.expected = ["403"]
    (service.home / "train.py").write_text("import torch")
    visit(page, service, "new")
    page.get_by_label("Model", exact=True).fill("script:train.py")
    page.get_by_label("A script's arguments").fill("--note 'a b' --out '../else where'")
    button(page, "Start tuning").click()
    expect(page.locator("[data-key='model.argv']")).to_contain_text("'../else where' is not under")


def test_the_command_is_shown_as_text_and_copied_whole(page, service):
    report, command = made_report(), "python train.py --note '<b>a  b</b>' --bs 64"
    best = report.recommendation._replace(command=command)
    job = service.client.publish(report._replace(recommendation=best, devices=[best]))
    visit(page, service, f"jobs/{job.id}")
    button(page, "Copy command").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == command
    audit(page)
