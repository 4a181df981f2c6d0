"""What a script's answer rests on, and that a change to any of it is noticed."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from batchfit import Spec
from batchfit._process.code_version import CodeVersion
from batchfit._reports.validity import file_changes, package_changes
from batchfit_probe.project.files import digest
from batchfit_probe.protocol.messages import Failure, ModelInfo
from running_service import serving

# Runs the script as a probe does, but without a framework, and prints what `describe` would.
_PROBE = """
import json, os, sys
from pathlib import Path
from batchfit_probe.scripts.program import Program
from batchfit_probe.scripts.source import Script

root, top, *argv = sys.argv[1:]
program = Program(Script("train.py", root), lambda path: Path(f"{top}{path}"))
program.run(argv, lambda error: None)
print(json.dumps({
    "files": dict.fromkeys(program.files(), ""),
    "rewritten": program.rewritten(),
    "packages": program.packages(),
    "package_folders": program.package_folders(),
}))
"""
_IMPORTS = "import glob, os, pathlib, random, shutil, sys, tempfile\n"


@dataclass
class Project:
    root: Path

    def write(self, *names, text="1"):
        for name in names:
            (file := self.root / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)

    def install(self, folder, name, version, module, **more):
        info = f"{folder}/{name}-{version}.dist-info"
        self.write(f"{info}/METADATA", text=f"Name: {name}\nVersion: {version}\n")
        self.write(f"{info}/RECORD", text=f"{module},,\n")
        self.write(f"{folder}/{module}", text="")
        for file, text in more.items():
            self.write(f"{info}/{file}.json", text=text)
        return self.root / info

    def trial(self, code, *argv, top=""):
        self.write("train.py", text=_IMPORTS + code)
        if top:
            Path(f"{top}{self.root}/train.py").write_text(_IMPORTS + code)
        printed = subprocess.check_output([sys.executable, "-c", _PROBE, self.root, top, *argv])
        return ModelInfo("Net", 1, 1, [], False, **json.loads(printed))

    def job(self, *trials, interpreter=None):
        version = CodeVersion(str(self.root), interpreter)
        for trial in trials:
            version.note(trial)
        return version

    def changes(self, files):
        return " ".join(reason.message for reason in file_changes(self.root, files, None))

    def notices(self, files, name):
        """Whether an edit of this file, which is then undone, makes the answer stale."""
        before = (file := self.root / name).read_bytes()
        assert not self.changes(files)
        file.write_bytes(b"2" * len(before))
        is_noticed = bool(self.changes(files))
        file.write_bytes(before)
        return is_noticed


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (root := tmp_path.resolve() / "work/project").mkdir(parents=True)
    return Project(root)


def test_any_small_file_counts_but_no_cache_or_system_file(project):
    read = ["size.txt", "labels", ".env", ".config/a.yaml", "../common/base.json"]
    read += ["../../home/.config/mine/settings", "linked/b.txt"]
    ignored = [".git/HEAD", "../../home/.cache/hub/x.json", "../../home/.aws/credentials"]
    ignored += [".venv/lib/python3/site-packages/a/b.json", "large.bin"]
    project.write("../elsewhere/deep/unread", "../elsewhere/up.txt", "native.db")
    (project.root / "linked").symlink_to("../elsewhere/deep")
    project.write(*read, *ignored)
    os.truncate(project.root / "large.bin", 2**25)
    names = [*read, *ignored, "linked/../up.txt", "/etc/passwd", os.__file__]
    trial = project.trial(f"for name in {names}: open(name).close()", "--db=native.db")
    files = project.job(trial).files
    assert set(files) == {*read, "../elsewhere/up.txt", "native.db", "train.py"}
    assert [name for name in files if not project.notices(files, name)] == []


def test_what_a_trial_made_does_not_count_but_what_it_read_first_does(project):
    project.write("state.json", "old.txt", "moved.txt", "train.log")
    trial = project.trial(
        "open('state.json').read(); open('state.json', 'w').write('1')\n"
        "open('old.txt', 'w').write('1'); open('old.txt').read()\n"
        "open('part', 'w').close(); os.replace('part', 'moved.txt'); open('moved.txt').read()\n"
        "open('train.log', 'a').close()\n",
        "--log=train.log",
    )
    assert set(project.job(trial).files) == {"state.json", "train.py"}


def test_a_temporary_file_does_not_count(project, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    code = "os.system(f'touch {(f := tempfile.mkdtemp())}/x'); open(f + '/x')"
    assert set(project.job(project.trial(code)).files) == {"train.py"}


def test_in_a_mirror_the_real_paths_are_recorded(project, tmp_path):
    top = tmp_path.resolve() / "trial/layers/0"
    for place in (project, Project(Path(f"{top}{project.root}"))):
        place.write("size.txt", "../common/base.json", "../common/given", "copied.txt")
    project.write("../../trial/tmp/scratch.txt")
    code = (
        "from batchfit_probe.hooks import on_audit\n"
        "on_audit('copy', lambda: open('copied.txt').close()); sys.audit('copy')\n"
        "open('size.txt'); open(os.path.dirname(__file__) + '/../common/base.json')\n"
        f"open('{top.parents[1]}/tmp/scratch.txt')"
    )
    trial = project.trial(code, f"{top}{project.root.parent}/common/given", top=top)
    assert set(trial.files) == {"size.txt", "../common/base.json", "../common/given", "train.py"}


def test_a_forked_workers_reads_count(project):
    project.write("augment.cfg")
    code = "if not os.fork(): open('augment.cfg'); os._exit(0)\nos.wait()"
    assert "augment.cfg" in project.trial(code).files


def test_a_dataset_is_one_entry_that_crowds_out_no_settings(project):
    samples = [f"data/{n % 3}/{n:04x}0.json" for n in range(600)]
    project.write(*samples, "data/0/settings_v2.json", "data/classes.json", "late.json")
    code = (
        f"for name in random.sample({samples}, int(sys.argv[1])): open(name).close()\n"
        "open('data/0/settings_v2.json'); open('data/classes.json'); open('late.json')"
    )
    few, many = project.trial(code, "4"), project.trial(code, "500")
    files = project.job(few, many, few).files
    settings = {"data/0/settings_v2.json", "data/classes.json", "late.json", "train.py"}
    assert set(files) == {"data/*/**.json", *settings}
    assert project.notices(files, samples[-1])


def test_a_name_that_is_not_utf8_is_watched_and_can_be_stored(project):
    name = os.fsdecode(b"texts/caf\xe9.txt")
    try:
        project.write(name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    files = project.job(project.trial(f"open({name!a})")).files
    assert set(files) == {"texts/**.txt", "train.py"}
    assert project.notices(files, name)


def test_a_short_files_digest_cannot_confirm_a_guess_and_a_full_one_still_holds(project):
    names = [".env", "password.txt", "../keys.json"]
    project.write(*names, text="hunter2")
    files = project.job(project.trial(f"for name in {names}: open(name)")).files
    assert [len(files[name]) for name in names] == [4, 4, 4]
    assert not hashlib.sha256(b"hunter2").hexdigest().startswith(files[".env"])
    assert project.notices({".env": digest(project.root / ".env")}, ".env")


def test_only_edited_code_and_settings_end_a_job(project):
    project.write("train.log", "state.json", "../base.yaml")
    code = "open('train.log'); open('../base.yaml'); open('state.json', 'r+')"
    job = project.job(trial := project.trial(code))
    project.write("train.log", "state.json", text="a real run goes on")
    job.note(trial)
    assert "state.json, train.log" in project.changes(job.files)
    project.write("../base.yaml", text="2")
    with pytest.raises(Failure, match=r"base\.yaml changed during the job"):
        job.require_unchanged()


def _package_changes(project, model, on_node=None, **keys):
    spec = Spec.load("train.py", {"root": str(project.root), **keys})
    found = package_changes(spec, model.packages, model.package_folders, on_node)
    return [(reason.code, reason.message) for reason in found]


def test_an_imported_packages_version_counts_wherever_it_lies(project, monkeypatch):
    site = "../site-packages"
    monkeypatch.setenv("PYTHONPATH", str(project.root / site))
    origin = {"url": (project.root.parent / "edited").as_uri(), "dir_info": {"editable": True}}
    project.write("../edited/src/edited.py", text="")
    project.install(site, "unused", "1.0", "space/unused/__init__.py")
    infos = {
        "py-fast": project.install(site, "Py_Fast", "1.0", "fast/__init__.py"),
        "part": project.install(site, "part", "1.0", "space/part/__init__.py"),
        "edits": project.install(site, "edits", "1.0", "e.pth", direct_url=json.dumps(origin)),
        "vendored": project.install("vendor", "vendored", "1.0", "vendored.py"),
    }
    trial = project.trial(
        "sys.path += ['vendor', '../edited/src']; import fast, space.part, edited, vendored"
    )
    model = project.job(trial).described(trial)
    assert model.packages == dict.fromkeys(infos, "1.0")
    assert model.package_folders == {"vendored": "vendor"}
    assert _package_changes(project, model) == []
    for name, info in infos.items():
        (info / "METADATA").write_text("Version: 2.0\n")
        message = f"It was measured with {name} 1.0 (now 2.0)."
        assert _package_changes(project, model) == [("package", message)]
        (info / "METADATA").write_text("Version: 1.0\n")
    infos["part"].rename(project.root / "removed")
    assert "part 1.0 (not installed now)" in _package_changes(project, model)[0][1]


def test_another_interpreter_and_another_machine_have_their_own_packages(project):
    info = project.install("env/lib/python3.10/site-packages", "pytest", "0.1", "pytest.py")
    folders = {"pytest": str(info.parent)}
    trial = ModelInfo("Net", 1, 1, [], False, packages={"pytest": "0.1"}, package_folders=folders)
    python = str(project.root / "env/bin/python")
    model = project.job(trial, interpreter=python).described(trial)
    assert _package_changes(project, model, interpreter=python) == []
    assert f"(now {pytest.__version__})" in _package_changes(project, model)[0][1]
    assert _package_changes(project, model, on_node={"pytest": "0.1"}) == []
    assert "(now 0.2)" in _package_changes(project, model, on_node={"pytest": "0.2"})[0][1]


_TRAINING = """
import argparse, sys, torch
sys.path.append("../vendor")
import vendored
parser = argparse.ArgumentParser(fromfile_prefix_chars="@")
parser.add_argument("--batch-size", type=int, default=16)
parser.add_argument("--depth")
size = parser.parse_args().batch_size
model = torch.nn.Linear(8, int(open("../common/width").read()) * int(open(".env").read()))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.zeros(size, 8)).sum().backward()
    optimizer.step()
"""


@pytest.mark.long
def test_a_service_notices_each_change(project, tmp_path):
    project.write("../common/width", ".env")
    project.write("args.txt", text="--depth=1")
    project.write("train.py", text=_TRAINING)
    info = project.install("../vendor", "vendored", "1.0", "vendored.py")
    model = {"source": "script:train.py", "argv": ["@args.txt"]}
    limits = {"min_batch_size": 16, "max_batch_size": 16}
    job = {"model": model, "root": str(project.root), "limits": limits}
    with serving(tmp_path / "service", "--allow-code", project.root.parent) as service:
        client = service.client
        report = client.submit(job).wait(180)
        command = f"cd {project.root} && {sys.executable} train.py @args.txt"
        assert "torch" in report.workload.packages
        assert client.lookup(job, accept_busy=True).command.startswith(command)
        other = job | {"model": model | {"argv": ["--depth=2"]}}
        assert client.lookup(other, accept_busy=True) is None
        for file, code in (
            *((project.root / n, "file_changed") for n in ("../common/width", ".env", "args.txt")),
            (info / "METADATA", "package"),
        ):
            assert client.lookup_reasons(job, accept_busy=True) == []
            file.write_text((before := file.read_text()).replace("1", "2"))
            assert [r.code for r in client.lookup_reasons(job, accept_busy=True)] == [code]
            file.write_text(before)
