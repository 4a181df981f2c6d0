import gc
import os
import sys

import pytest

from postgres import find_programs, running_postgres
from support import REPOSITORY, need

# The stand-in framework is a plugin, for this process and for those that it starts.
_PLUGINS = str(REPOSITORY / "tests/projects/stand_in")
sys.path.append(_PLUGINS)
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (os.environ.get("PYTHONPATH"), _PLUGINS)))
# Tests run side by side, and spinning thread pools would starve each other. Libraries read these as
# they are imported, which happens while the tests are collected.
os.environ["OMP_NUM_THREADS"] = os.environ["TF_NUM_INTRAOP_THREADS"] = "1"

import quick_jobs  # noqa: E402  (it reads the list of plugins)


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    for name in ("BATCHFIT_URL", "BATCHFIT_TOKEN", "BATCHFIT_DATABASE"):
        os.environ.pop(name, None)
    os.environ["BATCHFIT_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["BATCHFIT_LOCKS"] = str(tmp_path_factory.mktemp("locks"))
    yield
    quick_jobs.close_forkers()


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """Keeps each garbage collection from going through every framework that was imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _quick_jobs(request):
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("as_shipped"):
            quick_jobs.hurry(patch)
        yield


@pytest.fixture(scope="session")
def postgres():
    need(find_programs(), "PostgreSQL")
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return request.getfixturevalue("postgres").new_database()
