import os

import pytest


@pytest.fixture(autouse=True, scope="session")
def _own_environment(tmp_path_factory):
    for name in ("BATCHFIT_URL", "BATCHFIT_TOKEN", "BATCHFIT_DATABASE"):
        os.environ.pop(name, None)
    os.environ["BATCHFIT_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ["BATCHFIT_LOCKS"] = str(tmp_path_factory.mktemp("locks"))
    # Tests run side by side, and spinning thread pools would starve each other.
    os.environ["OMP_NUM_THREADS"] = os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
