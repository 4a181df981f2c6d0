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
    assert len(codes) > 40
    assert {code for code in codes if f"`{code}`" not in _doc("codes.md")} == set()


def test_every_descriptor_key_is_described():
    def keys(section, prefix=""):
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                yield from keys(field.annotation, f"{name}.")
            else:
                yield prefix + name

    assert [key for key in keys(Spec) if f"`{key}`" not in _doc("descriptor.md")] == []


def test_the_example_descriptor_is_valid(tmp_path):
    (tmp_path / "job.yaml").write_text(
        re.search(r"(?s)```yaml\n(.*?)```", _doc("descriptor.md"))[1]
    )
    assert Spec.load(tmp_path / "job.yaml").limits.time == 300
