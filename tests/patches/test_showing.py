"""A patch in the terminal, in Markdown and in snippets."""

import json

import pytest
from markdown_it import MarkdownIt

from batchfit._render.tables import report_markdown
from batchfit_cli._options import Format
from batchfit_cli._report import OutputOptions, print_report
from patched_projects import COMMAND, patch_report

_ODD = "SIZE = 16  # [bold]a[/] \x1b[2J \u202e <b>\r```\u2028# b\n```\n"


def _odd_report(root):
    after = _ODD.replace("16", "256")
    return patch_report(root, {"train.py": _ODD.encode()}, {"train.py": after.encode()})


@pytest.mark.parametrize("is_verbose", [False, True])
def test_the_terminal_shows_it_as_text_then_how_to_apply_it_then_the_command(
    is_verbose, tmp_path, capsys
):
    print_report(_odd_report(tmp_path), OutputOptions(Format.text, None, None, is_verbose))
    assert (
        "    +SIZE = 256  # [bold]a[/] ?[2J ? <b>?```?# b\n     ```\n\n"
        f"Apply this patch with `batchfit apply`, and then run:\n\n    {COMMAND}\n"
    ) in capsys.readouterr().out


def test_nothing_in_it_ends_its_block_in_markdown(tmp_path):
    tokens = MarkdownIt().parse(report_markdown(_odd_report(tmp_path)))
    patch, command = (token.content for token in tokens if token.tag == "code")
    assert (patch.count("\n"), patch.endswith("# b\n ```\n"), command) == (6, True, f"{COMMAND}\n")


def test_a_long_line_is_shown_around_its_change(tmp_path):
    before = json.dumps({"a": "x" * 5000, "size": 16, "b": "y" * 5000})
    files = ({"conf.json": text.encode()} for text in (before, before.replace("16", "256")))
    lines = str(patch_report(tmp_path, *files)).splitlines()
    removed, added = (line for line in lines if '"size"' in line)
    assert ('"size": 16' in removed, '"size": 256' in added, len(added) < 220) == (True,) * 3
    assert "Long lines are shortened here, and are whole in the patch." in lines


def test_python_is_told_its_own_call_and_a_snippet_does_not_pass_for_the_answer(tmp_path):
    change = {"setting": "workers", "before": 0, "after": 2, "where": "conf.yaml:2"}
    report = patch_report(tmp_path, changes=[change])
    assert "Apply this patch with `report.apply()`" in str(report)
    assert "`batchfit apply`" in report.snippet("torch")
    assert "workers 0 to 2 in conf.yaml:2" in report_markdown(report)


def test_an_inconclusive_search_shows_none(tmp_path):
    report = patch_report(tmp_path, verdict="inconclusive")
    assert "BATCH_SIZE" not in str(report) + report_markdown(report).replace("\\", "")
