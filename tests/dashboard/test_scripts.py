"""A script in the form, and its command on the job's page."""

import shlex

import pytest
from playwright.sync_api import expect

from browsing import audit, button, visit
from made_reports import made_report
from secret_jobs import ARGV, leaks, script_job

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]


def test_the_form_takes_arguments_as_a_shell_would_and_names_a_refused_one(page, service):
    page.expected = ["403"]
    (service.home / "train.py").write_text("import torch")
    visit(page, service, "new")
    model, arguments = (page.get_by_label(x, exact=True) for x in ("Model", "A script's arguments"))
    model.fill("train.ipynb")
    expect(page.get_by_label("Where the script keeps")).to_be_visible()
    expect(arguments).to_be_hidden()
    model.fill("train.py")
    page.get_by_label("Goal").select_option("learning")
    expect(page.get_by_label("Its launcher")).to_be_hidden()
    arguments.fill("-- --note 'a b' --out '../else where'")
    with page.expect_request("**/api/v1/jobs") as sent:
        button(page, "Start tuning").click()
    assert sent.value.post_data_json["model"]["argv"].startswith("--note")
    expect(page.locator("[data-key='model.argv']")).to_contain_text("'../else where' is not under")


def test_a_job_with_secrets_is_edited_and_run_again_and_the_browser_keeps_none(page, service):
    def kept():
        return page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")

    root = script_job(service.home / "secretive")["root"]
    visit(page, service, "new")
    page.get_by_label("Model", exact=True).fill("script:train.py")
    page.get_by_label("Project folder").fill(root)
    page.get_by_label("A script's arguments").fill(shlex.join([*ARGV, "--crash", "1"]))
    assert (root in kept(), leaks(kept())) == (True, [])
    page.expected = ["ERR_FAILED"]
    page.route("**/api/v1/jobs", lambda route: route.abort(), times=1)
    button(page, "Start tuning").click()
    expect(page.get_by_text("The service does not answer")).to_be_visible()
    assert leaks(kept()) == []
    button(page, "Start tuning").click()

    page.get_by_role("link", name="Edit and run").click()
    box = page.get_by_label("Descriptor, in YAML")
    box.fill(f"{box.input_value()}name: edited\n")
    button(page, "Start tuning").click()
    expect(page.get_by_role("heading", name="edited")).to_be_visible()
    # The script gets this far only with the right token and password.
    expect(page.get_by_text("cannot reach postgresql").first).to_be_visible()
    assert leaks(page.content() + kept()) == []


def test_the_command_is_shown_as_text_and_copied_whole(page, service):
    report, command = made_report(), "python train.py --note '<b>a  b</b>' --bs 64"
    best = report.recommendation._replace(command=command)
    job = service.client.publish(report._replace(recommendation=best, devices=[best]))
    visit(page, service, f"jobs/{job.id}")
    button(page, "Copy command").click()
    expect(button(page, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == command
    audit(page)
