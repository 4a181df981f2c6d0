"""A small project, and made-up reports whose answer is a patch of it."""

import os
import subprocess

from batchfit import Report
from batchfit._patches.making import unified_diff
from batchfit_probe.project.files import digest, discreet_digest
from made_reports import made_report

BEFORE = {
    "train.py": b"import torch\r\n\r\nBATCH_SIZE = 16\r\nEPOCHS = 3\r\n",
    "conf/my run.yaml": b"fit:\n  workers: 0\n  seed: 1",
}
AFTER = {
    "train.py": BEFORE["train.py"].replace(b"16", b"256"),
    "conf/my run.yaml": BEFORE["conf/my run.yaml"].replace(b"0", b"2"),
}
COMMAND = "python train.py --epochs 3"


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def read(root):
    files = (file for file in root.rglob("*") if file.is_file())
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in files}


def patch_report(root, before=BEFORE, after=AFTER, argv=(), **best):
    """Writes the project, too."""
    write(root, before)
    patch = "".join(unified_diff(name, before[name], after[name]) for name in after)
    best = {"patch": patch, "command": COMMAND, "verdict": "use"} | best
    data = made_report(**best).model_dump()
    data["spec"] = {"model": {"source": "script:train.py", "argv": argv}, "root": str(root)}
    data["workload"]["files"] = {
        name: (digest if name.endswith(".py") else discreet_digest)(root / name) for name in before
    }
    return Report(**data)


def git(folder, *words, patch=""):
    """Without the user's settings."""
    own = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    options = {"cwd": folder, "env": inherited | own, "capture_output": True}
    return subprocess.run(["git", *words], input=patch.encode(), **options)
