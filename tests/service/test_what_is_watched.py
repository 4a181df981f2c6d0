"""An answer no longer holds once anything that it rests on has changed."""

import pytest

import batchfit
from batchfit._reports.validity import file_changes
from batchfit_probe.project.files import digest
from running_service import serving
from support import stand_in

_PLAIN_MODEL = "import stand_in\ndef build(): return stand_in.costs()"
_MODEL = """
import glob, os, pathlib, sys
sys.path.insert(0, "../common")
import shared, stand_in

def build():
    for name in glob.glob("texts/*.txt") + glob.glob("*.csv"):
        pathlib.Path(name).read_text()
    pathlib.Path("logs", f"run-{len(os.listdir('logs'))}").write_text("")
    return stand_in.costs()
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A project's root, and the files that its answer rests on."""
    base = tmp_path_factory.mktemp("watched")
    files = {"project/model.py": _MODEL, "common/shared.py": "", "project/texts/a.txt": "a"}
    for name, text in (files | {"project/a.csv": "a", "project/logs/old": ""}).items():
        (base / name).parent.mkdir(parents=True, exist_ok=True)
        (base / name).write_text(text)
    (root := base / "project").joinpath("current.py").symlink_to("model.py")
    keys = {"model": "python:current.py:build", "root": str(root), "dataset": {"inputs": 1}}
    return root, batchfit.tune(stand_in(most=1, framework="standin") | keys).workload.files


def _changes(root, files):
    return " ".join(reason.message for reason in file_changes(root, files, None))


@pytest.mark.long
@pytest.mark.xdist_group("watched")
@pytest.mark.parametrize(
    ("written", "named"),
    [
        ("texts/b.txt", "texts/*"),
        ("b.csv", "*.csv"),
        ("../common/shared.py", "../common/shared.py"),
        ("report.json", ""),
        ("logs/new", ""),
        ("texts/.DS_Store", ""),
    ],
)
def test_a_new_file_in_a_listed_folder_and_code_beside_the_root_count(tuned, written, named):
    root, files = tuned
    existed = (file := root / written).exists()
    file.write_text("# new")
    changes = _changes(root, files)
    file.write_text("") if existed else file.unlink()
    assert (named in changes, bool(changes)) == (True, bool(named))


@pytest.mark.long
@pytest.mark.xdist_group("watched")
def test_a_link_that_is_moved_counts(tuned):
    root, files = tuned
    (root / "other.py").write_text("")
    (root / "current.py").unlink()
    (root / "current.py").symlink_to("other.py")
    changes = _changes(root, files)
    (root / "current.py").unlink()
    (root / "current.py").symlink_to("model.py")
    assert "current.py" in changes


def test_a_folders_digest_sees_through_links_and_survives_a_loop(tmp_path):
    (images := tmp_path / "images").mkdir()
    (cats := tmp_path / "cats").mkdir()
    (images / "cat").symlink_to(cats)
    (cats / "up").symlink_to(images)
    (cats / "broken").symlink_to("nowhere")
    before = digest(images)
    (cats / "1.jpg").write_text("x")
    assert before != digest(images) == digest(images)


def test_an_answer_for_the_services_copy_is_not_given_for_other_code(tmp_path, monkeypatch):
    for folder in ("served", "mine"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "model.py").write_text(_PLAIN_MODEL)
    monkeypatch.chdir(tmp_path / "mine")
    keys = {"model": "python:model.py:build", "dataset": {"inputs": 1}}
    job = stand_in(most=1, framework="standin") | keys
    with serving(tmp_path / "home", "--allow-code", tmp_path / "served") as service:
        client = service.client
        assert client.recommend(job, accept_busy=True).batch_size == 1
        (tmp_path / "mine/model.py").write_text("build = None")
        (reason,) = client.lookup_reasons(job, accept_busy=True)
        assert (reason.code, "its own model.py" in reason.message) == ("file_changed", True)
        with pytest.raises(batchfit.BatchfitError, match="differs from yours"):
            client.recommend(job, accept_busy=True)
