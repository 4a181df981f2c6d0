"""The docs keep up with the product."""

import re

from pydantic import BaseModel

from batchfit import Spec
from support import REPOSITORY


def _doc(name):
    return (REPOSITORY / "docs" / name).read_text()


def test_every_warning_and_error_code_is_listed():
    source = "".join(
        file.read_text()
        for top in ("tuners", "service")
        for file in (REPOSITORY / top).rglob("*.py")
    )
    opening = (
        r'(?:Note\(|\brefusal\(|JobError\(|code=|code = |(?:ApiError|problem)\(\d+,)\s*"(\w+)"'
    )
    codes = set(re.findall(opening, source))
    listed = _doc("codes.md") + _doc("service.md")
    assert len(codes) > 40
    assert {code for code in codes if f"`{code}`" not in listed} == set()


def test_every_descriptor_key_is_described():
    def keys(section, prefix=""):
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                yield from keys(field.annotation, f"{name}.")
            else:
                yield prefix + name

    assert [key for key in keys(Spec) if f"`{key}`" not in _doc("descriptor.md")] == []


def test_links_between_pages_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w/.]*)#?([\w-]*)\)", page.read_text()):
            assert (target := page.parent / file if file else page).exists(), (page.name, file)
            if anchor:
                heading = rf"(?mi)^#+ {anchor.replace('-', '[ -]')}$"
                assert re.search(heading, target.read_text()), (page.name, file, anchor)
