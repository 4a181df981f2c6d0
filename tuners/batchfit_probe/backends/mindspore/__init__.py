"""MindSpore: Cells from `python:` factories, on its CPU, GPU and Ascend targets."""

import os
import tempfile

# A graph that fails to compile is dumped here, and otherwise into the user's project.
os.environ.setdefault("MS_OM_PATH", f"{tempfile.gettempdir()}/batchfit-mindspore-{os.getuid()}")
