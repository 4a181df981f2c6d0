"""An answer's patch on the job's page and on the saved one, and from the service to the files."""

import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from batchfit_cli._app import app
from browsing import audit, button, visit
from patched_projects import AFTER, BEFORE, patch_report, read

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]
_MARKUP = b'# </script><img src=x onerror="alert(1)"> \x1b[2J ' + b"long " * 60 + b"\r\n"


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
    printed = CliRunner().invoke(app, ["jobs", "show", job.id], catch_exceptions=False).stdout
    assert (f"`batchfit apply {job.id[:8]}`" in printed, read(root)) == (True, before)
    CliRunner().invoke(app, call[1:], catch_exceptions=False)
    assert read(root) == after
