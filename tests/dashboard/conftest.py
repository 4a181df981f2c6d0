"""A browser and a service that a module's tests share. A test fails on any console error."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from running_service import serving
from support import need

_QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-quic")
_PATIENCE_MS = 120_000
expect.set_options(timeout=_PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@pytest.fixture
def page(browser):
    """A test may list in `page.expected` the refusals that it provokes."""
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(_PATIENCE_MS)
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
