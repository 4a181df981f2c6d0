"""What each side of a check finds in its copy of the repository."""

import json

import pytest

from batchfit._checking.copies import Copy, commit_of
from batchfit._checking.environment import variables_for
from batchfit._scratch import remove
from repositories import committed, git, snapshot, write


@pytest.fixture
def root(tmp_path):
    files = {
        "train.py": "old",
        "same.py": "same",
        "gone.py": "gone",
        "was a file": "file",
        "weights.bin": bytes(2**21),
        "notes.txt": "a\n",
        "data/README": "tracked",
        ".gitignore": "data/*.npy\nruns/\n",
        ".gitattributes": "notes.txt eol=crlf\nsame.py export-ignore\n",
    }
    root = committed(tmp_path / "home/project", files)
    for name in ("gone.py", "was a file"):
        (root / name).unlink()
    write(root, {"train.py": "new", "added.py": "added", "notes.txt": "b\n"})
    git(root, "add", "added.py")
    write(root, {"data/x.npy": "x", "runs/1/log": "log", "bench/speed.py": "", "was a file/y": ""})
    write(root.parent, {"shared/z.npy": "z"})
    return root


def _copy(root, revision, needed=()):
    commit = revision and commit_of(root, revision)
    return Copy(root, commit, root.parents[1] / f"copy-{revision}", needed)


def test_a_revision_has_its_own_files_and_the_untracked_data(root):
    before = snapshot(root)
    then, now = _copy(root, "main"), _copy(root, None)
    assert [(copy.top / "train.py").read_text() for copy in (then, now)] == ["old", "new"]
    assert [(copy.top / "gone.py").exists() for copy in (then, now)] == [True, False]
    assert [(copy.top / "added.py").exists() for copy in (then, now)] == [False, True]
    assert (then.top / "notes.txt").read_bytes() == b"a\r\n"
    assert (then.top / "was a file").read_text() == "file"
    for top in (then.top, now.top):
        seen = ("same.py", "data/x.npy", "runs/1/log", "../shared/z.npy")
        assert [(top / name).read_text() for name in seen] == ["same", "x", "log", "z"]
        assert git(top, "rev-parse", "HEAD") == git(root, "rev-parse", "HEAD")
    changed = {"train.py", "gone.py", "added.py", "notes.txt", "was a file"}
    assert {path.name for path in then.changed} == changed
    for copy in (then, now):
        remove(copy.top.parents[1])
    assert snapshot(root) == before


def test_code_is_never_behind_a_link_and_large_files_are(root):
    write(root, {"lab/a/b/run.py": ""})
    top = _copy(root, "main", [root / "lab/a/b/run.py"]).top
    for name in ("same.py", "bench/speed.py", "lab/a/b/run.py"):
        assert (top / name).resolve() == top / name
    assert (top / "weights.bin").resolve() == root / "weights.bin"
    assert (top / "runs").resolve() == root / "runs"


def test_a_submodule_is_at_the_revisions_commit(root, tmp_path):
    library = committed(tmp_path / "library", {"layers.py": "first"})
    git(root, "submodule", "add", "-q", str(library), "library")
    git(root, "commit", "-qm", "library")
    write(root, {"library/layers.py": "second", "library/table.npy": "table"})
    git(root / "library", "commit", "-qam", "second")
    copies = _copy(root, "main"), _copy(root, None)
    assert [(copy.top / "library/layers.py").read_text() for copy in copies] == ["first", "second"]
    assert {(copy.top / "library/table.npy").read_text() for copy in copies} == {"table"}


def test_paths_of_the_repository_lead_into_the_copy_and_back(root):
    copy = _copy(root, "main")
    text = f"--conf={root}/a.yaml {root}-other /x{root} {root}"
    assert copy.inward(text) == f"--conf={copy.top}/a.yaml {root}-other /x{root} {copy.top}"
    assert copy.outward(copy.inward(text)) == text


def test_an_installed_project_is_imported_from_the_copy(root, tmp_path, monkeypatch):
    origin = {"url": root.as_uri(), "dir_info": {"editable": True}}
    site = tmp_path / "site-packages"
    write(site, {"project-1.dist-info/direct_url.json": json.dumps(origin)})
    write(root, {"src/project/__init__.py": ""})
    monkeypatch.chdir(root)
    monkeypatch.setenv("PYTHONPATH", f"{site}:bench")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "4096")
    variables = variables_for(copy := _copy(root, "main"), None)
    assert variables["PYTHONPATH"] == f"{site}:{copy.top}/bench:{copy.top}/src"
    assert variables["MALLOC_MMAP_THRESHOLD_"] == "4096"
    assert "MALLOC_TRIM_THRESHOLD_" in variables
