import contextlib
import shutil
import textwrap

import pytest

from batchfit import Spec
from batchfit._process.benches.loop import LoopBench
from batchfit._process.clock import JobClock
from batchfit._process.host import available_memory
from batchfit._process.launcher import Launcher
from batchfit._process.protection.protection import protecting
from support import REPOSITORY

SCRIPTS = REPOSITORY / "tests/projects/scripts"
_MOST_FORKERS = 2
_made = {}


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    if nextitem and nextitem.path.parent != item.path.parent:
        for project in _made.values():
            project.end_forker()


class Project:
    """A copy of one script, whose jobs share a forker so that the framework is imported once."""

    def __init__(self, root, script, framework, source, stack, device="cpu"):
        self.root, self.script, self._device = root, script, device
        shutil.copytree(source, root)
        job = self._job([])
        protection = stack.enter_context(protecting(job))
        self._launcher = stack.enter_context(
            Launcher(framework, job, device, None, self._hear, protection)
        )
        self._listener = None

    def end_forker(self):
        self._launcher.__exit__()

    def _hear(self, text):
        self._listener(text)

    def spec(self, argv, **keys):
        model = {"source": f"script:{self.script}", "argv": argv}
        return Spec.load({"model": model, "root": str(self.root)}, keys)

    def _job(self, argv, **keys):
        return self.spec(argv, **keys).model_dump(mode="json")

    @contextlib.contextmanager
    def bench(self, argv, **keys):
        launcher = self._launcher
        launcher.job, launcher.on_output = self._job(argv, **keys), None
        with contextlib.closing(LoopBench(launcher, self._device, JobClock(120))) as bench:
            self._listener, launcher.on_output = launcher.on_output, self._hear
            bench.open(available_memory())
            yield bench


@pytest.fixture
def written(project_of, tmp_path):
    """Gives the project of `train.py` these files, in place of those that it had."""

    def project(files, library="torch", script="train.py"):
        (tmp_path / script).write_text(f"import {library}" * script.endswith(".py"))
        framework = "tensorflow" if library == "keras" else "torch"
        own = project_of(script, framework, tmp_path)
        for old in own.root.iterdir():
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        for name, text in ({script: files} if isinstance(files, str) else files).items():
            (own.root / name).parent.mkdir(exist_ok=True)
            (own.root / name).write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return own

    return project


@pytest.fixture(scope="session")
def project_of(tmp_path_factory):
    def project(script="habits.py", framework="torch", source=SCRIPTS, device="cpu"):
        key = script, framework, device
        if key not in _made:
            root = tmp_path_factory.mktemp("scripts") / "my project"
            _made[key] = Project(root, script, framework, source, stack, device)
        # Each forker holds half a gigabyte, and starts again when it is next needed.
        _made[key] = _made.pop(key)
        for idle in list(_made.values())[:-_MOST_FORKERS]:
            idle.end_forker()
        return _made[key]

    with contextlib.ExitStack() as stack:
        yield project
