"""An answer's patch on the job's page and on the saved one, and from the service to the files."""

import json
import re
import shlex

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from batchfit import Spec
from batchfit._descriptor.documents import parse_document
from batchfit_cli._app import app
from browsing import audit, button, visit
from made_reports import made_report
from patched_projects import AFTER, BEFORE, COMMAND, patch_report, read
from support import stand_in

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]
_MARKUP = b'# </script><img src=x onerror="alert(1)"> \x1b[2J ' + b"long " * 60 + b"\r\n"


def _printed(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def _copied_and_downloaded(page):
    button(page, "Copy patch").click()
    expect(button(page, "Copied")).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download patch").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    return {copied, download.value.path().read_bytes().decode()}


def test_a_patch_is_shown_as_text_taken_byte_for_byte_and_applied(
    page, service, tmp_path, monkeypatch
):
    before, after = (own | {"train.py": own["train.py"] + _MARKUP} for own in (BEFORE, AFTER))
    report = patch_report(root := tmp_path / "project", before, after)
    job, shown = service.client.publish(report), page.get_by_role("group", name="Patch")
    visit(page, service, f"jobs/{job.id}")
    expect(shown).to_contain_text('# </script><img src=x onerror="alert(1)"> ?[2J long')
    expect(shown.locator(".green").first).to_have_text("+BATCH_SIZE = 256")
    assert _copied_and_downloaded(page) == {report.recommendation.patch}
    audit(page)
    call = page.get_by_text("batchfit apply").inner_text().split()

    (saved := tmp_path / "report.html").write_text(report.to_html())
    page.goto(saved.as_uri())
    page.evaluate("navigator.clipboard.writeText('')")
    # As on plain HTTP from another machine.
    page.evaluate("void (navigator.clipboard.writeText = () => Promise.reject())")
    assert _copied_and_downloaded(page) == {report.recommendation.patch}

    monkeypatch.setenv("BATCHFIT_HOME", str(service.home))
    printed = _printed("jobs", "show", job.id)
    assert (f"`batchfit apply {job.id[:8]}`" in printed, read(root)) == (True, before)
    _printed(*call[1:])
    assert read(root) == after


def test_a_lookup_gives_the_patch_and_a_call_that_applies_it_to_this_copy(
    service, tmp_path, monkeypatch
):
    spec = stand_in({}, 1, device="cuda")
    report, patched = service.client.submit(spec).wait(120), patch_report(tmp_path).recommendation
    best = report.recommendation._replace(patch=patched.patch, command=patched.command)
    service.client.publish(report._replace(recommendation=best, devices=[best]))
    (tmp_path / "job.json").write_text(json.dumps(spec))
    monkeypatch.setenv("BATCHFIT_HOME", str(service.home))
    printed = _printed("lookup", str(tmp_path / "job.json"))
    assert ("    +BATCH_SIZE = 256\n" in printed, f"\n    {COMMAND}\n" in printed) == (True, True)
    _printed(*shlex.split(printed.split("`")[1])[1:])
    assert read(tmp_path).items() > AFTER.items()


def test_the_form_takes_a_notebook_and_its_settings_and_rerun_keeps_them(page, service):
    settings, sent = page.get_by_label("Where the script keeps its settings"), []
    model = {"source": "script:train.ipynb", "settings": {"batch_size": "conf.yaml:fit.size"}}
    job = service.client.publish(made_report(model=model))

    def answer_with_that_job(route):
        """Running it would only add a framework's start."""
        sent.append(Spec.load(parse_document(route.request.post_data_buffer, ".yaml")).model)
        route.fulfill(status=201, json={"id": job.id})

    visit(page, service, "new")
    page.route(re.compile(r"/api/v1/jobs(\?secrets_from=\w+)?$"), answer_with_that_job)
    expect(settings).to_be_hidden()
    page.get_by_label("Model", exact=True).fill("script:train.ipynb")
    settings.fill("batch_size=conf.yaml:fit.size")
    button(page, "Start tuning").click()
    with page.expect_response(re.compile("secrets_from")):
        button(page, "Rerun").click()
    assert sent == [job.spec.model] * 2
    page.get_by_role("link", name="Edit and run").click()
    expect(page.get_by_label("Descriptor, in YAML")).to_have_value(re.compile("conf.yaml:fit.size"))
