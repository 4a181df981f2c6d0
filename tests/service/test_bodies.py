"""Whatever is sent gets a short refusal that says why, at a bounded cost."""

import gc
import json
import os
import random
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest
import yaml

import costly_bodies
from batchfit import SpecError
from batchfit._descriptor.documents import parse_document
from batchfit._render.html import view_data
from batchfit._render.tables import report_markdown
from batchfit._reports.files import parse_report, read_report
from kinds_of_report import KINDS
from made_reports import compared_report, full_report, made_report
from support import REPOSITORY

_SPEC = {
    "model": {"source": "python:model.py:f", "args": {"a": [1.5, "b", {"c": True}]}},
    "dataset": {"inputs": [{"shape": "3x8x8", "dtype": "float32"}], "classes": 4},
    "limits": {"memory": "1GiB", "time": "1m", "headroom": "5%"},
    "device": ["cpu", "cuda:1"],
}
_TOML = """# a "comment
device = ['cpu', "cuda:1"]
model = { source = "python:model.py:f", args.a = [1.5, 0x1f, '''b''', 1979-05-27] }
[[dataset.inputs]]
shape = \"""3x8x8\"""
"""
_PIECES = [
    *"[]{}\"',.:=#&*!|>-?\\\n\t\0 ",
    "1e999",
    "-1",
    "!!int ",
    "!!set ",
    "<<: ",
    "\xa0",
    "~x/",
]
_VALUES = [0, -8, 1e25, 10**25, 1e-300, "", "fp99", "x" * 5000, None, [], {}, True]
# Set it higher for a longer search.
_ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.py").touch()
    return tmp_path.resolve()


@pytest.mark.long
def test_every_costly_body_is_refused_briefly_within_a_second_and_100_mb(folder):
    for kind, name, text in costly_bodies.bodies():
        refusal = costly_bodies.read(kind, text.encode(), folder)
        assert 0 < len(refusal or "") < 8000, (kind, name)
    # In a process of its own for its peak.
    done = subprocess.run([sys.executable, costly_bodies.__file__], capture_output=True, text=True)
    assert len(done.stdout.splitlines()) == len(list(costly_bodies.bodies()))
    assert done.returncode == 0, done.stdout


def _read_under_caps(kind, text, folder):
    """In processor time, which other tests' load hardly changes."""
    tracemalloc.start()
    # A full collection of all that the other tests imported is not this text's cost.
    gc.disable()
    try:
        start = time.thread_time()
        outcome = costly_bodies.read(kind, text.encode(), folder)
        seconds, peak = time.thread_time() - start, tracemalloc.get_traced_memory()[1]
    finally:
        gc.enable()
        tracemalloc.stop()
    assert (seconds < 1, peak < 100e6) == (True, True), (seconds, peak, text[:2000])
    return outcome


@pytest.mark.long
@pytest.mark.parametrize("kind", [".json", ".yaml", ".toml", "report"])
def test_damaged_text_is_read_or_refused_and_never_an_error_of_ours(folder, kind):
    texts = {".json": json.dumps(_SPEC), ".yaml": yaml.dump(_SPEC), ".toml": _TOML}
    whole = texts.get(kind) or made_report().model_dump_json()
    draw, outcomes = random.Random(0), {costly_bodies.read(kind, whole.encode(), folder)}
    for _ in range(_ROUNDS):
        text = whole
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(text))
            end = start + draw.choice((0, 0, 1, 9))
            piece = draw.choice([*_PIECES, text[start : end + 2]]) * draw.choice((1, 1, 1, 2, 999))
            text = text[:start] + piece + text[end:]
        outcomes.add(_read_under_caps(kind, text, folder))
    assert len(outcomes) > 20
    assert max(len(outcome or "") for outcome in outcomes) < 8000


def _places(data, path=()):
    yield path
    if isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield from _places(data[key], (*path, key))


def _changed(report, path, value):
    place = data = report.model_dump(mode="json")
    for key in path[:-1]:
        place = place[key]
    place[path[-1]] = value
    return json.dumps(data).encode()


@pytest.mark.long
@pytest.mark.parametrize("make", [full_report, compared_report, *KINDS.values()])
def test_any_report_that_is_taken_can_be_shown(make):
    report = make()
    draw, places = random.Random(0), list(_places(report.model_dump(mode="json")))[1:]
    taken = 0
    for _ in range(_ROUNDS):
        try:
            found = parse_report(_changed(report, draw.choice(places), draw.choice(_VALUES)))
        except SpecError:
            continue
        taken += bool(view_data(found.spec, found.trials, found) and report_markdown(found))
    assert 0 < taken < _ROUNDS


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("devices.0.batch_size", size) for size in (0, -8, 10**25, 65537)],
        ("recommendation.dtype", "fp99"),
        ("recommendation.peak_memory_bytes", -1),
        ("recommendation.reason", "x" * 5000),
        ("recommendation.samples_per_second_interval", [9, 1]),
        ("recommendation.options", {"threads": -8}),
        ("recommendation", None),
        ("trials.1.samples_per_second", -5),
        ("trials.1.timings.0.seconds", 0),
        ("spec.limits.colour", 1),
    ],
    ids=lambda value: str(value)[:45],
)
def test_a_report_that_no_job_could_give_is_refused_by_its_key(key, value):
    path = [int(part) if part.isdecimal() else part for part in key.split(".")]
    with pytest.raises(SpecError) as caught:
        parse_report(_changed(made_report(), path, value))
    assert caught.value.problems[0].key == key


def test_an_answer_may_not_swell_the_lists():
    with pytest.raises(SpecError, match="recommendation: is longer than"):
        parse_report(_changed(made_report(), ["recommendation", "options"], {"x" * 10**5: True}))


def test_the_first_releases_reports_are_sound():
    files = Path(REPOSITORY, "tests/first_release/stored").glob("report_*.json")
    assert {read_report(file).status for file in files} == {"succeeded", "failed"}


def test_dots_and_brackets_in_a_toml_text_or_comment_are_not_counted():
    dots = "a." * 50
    text = (
        f'''a = "{dots}\\"{dots}" # {dots}\nb = """\n{dots}""""\nc = '{dots}'\nd = {[0.5] * 50}'''
    )
    assert list(parse_document(text.encode(), ".toml")) == ["a", "b", "c", "d"]
