"""What tests do in the browser."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

PHONE = {"width": 375, "height": 800}


def visit(page, service, path=""):
    page.goto(service.link)
    expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
    page.goto(f"{service.url}/#/{path}")


def audit(page):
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


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text()


def on_screen(elements):
    """Whether there are some, and none needs sideways scrolling to be seen."""
    fits = "all => all.map(one => one.getBoundingClientRect().right <= innerWidth)"
    return set(elements.evaluate_all(fits)) == {True}
