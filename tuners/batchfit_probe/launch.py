"""Run as a script to start a probe.

It loads the package from its own folder, not through `sys.path`, so that nothing installed beside
it becomes importable in the user's environment. Spawned loader workers run the top part again.
"""

import importlib.util
import sys
from pathlib import Path

_FOLDER = Path(__file__).resolve().parent
sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != _FOLDER]

if "batchfit_probe" not in sys.modules:
    _spec = importlib.util.spec_from_file_location("batchfit_probe", _FOLDER / "__init__.py")
    assert _spec is not None
    sys.modules["batchfit_probe"] = importlib.util.module_from_spec(_spec)

if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("the probe needs Python 3.10 or later, not " + sys.version.split()[0])
    from batchfit_probe.serving.server import main

    main()
