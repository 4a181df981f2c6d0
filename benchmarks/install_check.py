"""Installs batchfit into empty environments, from a wheel and from git, and runs a job in each."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]


def check(requirement: str, folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    python = folder / "env/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", requirement], check=True)
    shutil.copytree(REPOSITORY / "examples", folder / "examples")
    environment = os.environ | {"BATCHFIT_HOME": str(folder / "home")}
    command = [python, "examples/demo.py"]
    subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, check=True)
    print(f"ok: {requirement}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as wheels:
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", wheels]
        subprocess.run([*build, REPOSITORY], check=True)
        (wheel,) = Path(wheels).glob("*.whl")
        # Older pip takes a file URL only with a host.
        url = REPOSITORY.as_uri().replace("file://", "git+file://localhost")
        for requirement in (f"{wheel}[torch]", f"batchfit[torch] @ {url}"):
            with tempfile.TemporaryDirectory() as folder:
                check(requirement, Path(folder))


if __name__ == "__main__":
    main()
