"""Whether a script's loader could start workers at all."""

from __future__ import annotations

import multiprocessing
import re

from batchfit_probe.options.base import Loader
from batchfit_probe.scripts.notebooks import python_source
from batchfit_probe.scripts.source import Script

_MAIN_GUARD = re.compile(rb"""__name__\s*==\s*['"]__main__|__main__['"]\s*==""")


def why_workers_cannot_start(script: Script, loader: Loader | None) -> str | None:
    """On macOS, and from Python 3.14 on, a worker is a new Python that imports the script."""
    method = multiprocessing.get_start_method(allow_none=True)
    is_forked = (method or multiprocessing.get_all_start_methods()[0]) == "fork"
    if is_forked or not loader or loader.workers or not script.file:
        return None
    if script.is_notebook:
        return "here a worker is a new process, which cannot import a notebook's code"
    source = python_source(script.file)
    if _MAIN_GUARD.search(source if isinstance(source, bytes) else source.encode()):
        return None
    fix = 'put its training under `if __name__ == "__main__":`'
    return f"here each worker would run the script again; {fix}"
