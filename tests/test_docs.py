"""The docs keep up with the product."""

import re

import typer.main
from pydantic import BaseModel

from batchfit import Spec
from batchfit_cli._app import app
from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]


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
    listed = _doc("reference.md").partition("\n## Advice\n")[2] + _doc("team.md")
    assert len(codes) > 40
    assert {code for code in codes if f"`{code}`" not in listed} == set()


def test_every_descriptor_key_is_described():
    def keys(section, prefix=""):
        for name, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                yield from keys(field.annotation, f"{name}.")
            else:
                yield prefix + name

    assert [key for key in keys(Spec) if f"\n| `{key}` |" not in _doc("reference.md")] == []


def _flags(command=None, name="batchfit"):
    """Each command's name, with its flags."""
    command = command or typer.main.get_command(app)
    options = (word for each in command.params for word in (*each.opts, *each.secondary_opts))
    yield name, {"--help", *(word for word in options if word.startswith("--"))}
    for word, child in getattr(command, "commands", {}).items():
        yield from _flags(child, f"{name} {word}")


def test_every_flag_is_described():
    described = set(re.findall(r"--[\w-]+", _doc("reference.md") + _doc("team.md")))
    assert {flag for _, flags in _flags() for flag in flags} - described == set()


def test_commands_in_the_text_exist():
    """Those in sentences and tables, which hold placeholders and so cannot be run."""
    commands, makefile = dict(_flags()), (REPOSITORY / "Makefile").read_text()
    for page in PAGES:
        for line in re.findall(r"`(batchfit [^`]+)`", page.read_text()):
            name = re.match(r"batchfit( jobs)?( [a-z]+)?", line)[0]
            assert name in commands, (page.name, line)
            flags = re.findall(r" (--[\w-]+)", line.partition(" -- ")[0])
            assert set(flags) <= commands[name], (page.name, line)
        for target in re.findall(r"`make ([\w-]+)", page.read_text()):
            assert re.search(rf"(?m)^([\w-]+ )*{target}( [\w-]+)*:", makefile), (page.name, target)


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in (*PAGES, REPOSITORY / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in _anchors(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
