"""Python imports this as it starts, in each process that a trial launches, such as a spawned loader
worker. It installs the guard's hooks there, and then the `sitecustomize` that it hides, if any."""

import importlib.machinery
import importlib.util
import json
import os
import sys
from pathlib import Path


def _guard() -> None:
    package = Path(__file__).parents[2] / "__init__.py"
    spec = importlib.util.spec_from_file_location("batchfit_probe", package)
    assert spec is not None
    sys.modules.setdefault("batchfit_probe", importlib.util.module_from_spec(spec))
    from batchfit_probe.guard.entering import hook_python
    from batchfit_probe.guard.plan import VARIABLE, GuardPlan

    if VARIABLE in os.environ:
        hook_python(GuardPlan(**json.loads(os.environ[VARIABLE])))


def _run_hidden_one() -> None:
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 10):  # noqa: UP036
    _guard()
_run_hidden_one()
