"""No container engine is needed: the files are linted, and their commands are run natively."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from postgres import free_port
from support import REPOSITORY, eventually, need

DOCKER = REPOSITORY / "docker"
RECIPE = (DOCKER / "Dockerfile").read_text().replace("\\\n", "")


def test_hadolint_passes_and_no_image_runs_as_root():
    subprocess.run([Path(sys.executable).with_name("hadolint"), DOCKER / "Dockerfile"], check=True)
    assert re.findall(r"(?m)^(FROM|USER) (\S+)", RECIPE)[-2:] == [
        ("FROM", "${DEVICE}"),
        ("USER", "10001"),
    ]


@pytest.mark.parametrize("target", ["cpu", "cuda", "rocm"])
def test_compose_accepts_each_combination(target):
    compose = ["docker", "compose"]
    need(shutil.which("docker") and not subprocess.run([*compose, "version"]).returncode, "Compose")
    files = [
        f"--file={DOCKER / name}"
        for name in ("compose.yaml", f"compose.{target}.yaml", "compose.code.yaml")
        if (DOCKER / name).exists()
    ]
    secrets = {
        "BATCHFIT_TOKEN": "x" * 16,
        "POSTGRES_PASSWORD": "y",
        "RENDER_GID": "110",
        "CODE": "/a",
    }
    printed = subprocess.check_output(
        [*compose, *files, "config", "--format=json"], env=os.environ | secrets
    )
    services = json.loads(printed)["services"]
    own = services["batchfit"]
    assert (own["build"]["args"]["DEVICE"], own["image"]) == (target, f"batchfit:{target}")
    assert own["command"][1] in [volume["target"] for volume in own["volumes"]]
    assert "ports" not in services["postgres"]


@pytest.mark.long
def test_the_install_start_and_health_commands_work_on_what_the_image_copies(tmp_path, postgres):
    for name in re.findall(r"(?m)^!(.+)", (DOCKER / "Dockerfile.dockerignore").read_text()):
        (source := tmp_path / "src").mkdir(exist_ok=True)
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(
            REPOSITORY / name, source / name
        )
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    # It sees the dependencies that are installed here, which saves gigabytes.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    port = free_port()
    environment = os.environ | {
        "PATH": f"{tmp_path}/env/bin{os.pathsep}{os.environ['PATH']}",
        "BATCHFIT_HOME": str(tmp_path / "data"),
        "BATCHFIT_DATABASE": postgres.new_database(),
    }
    install = re.search(r"RUN (pip install .*)", RECIPE)[1]
    install = install.replace("${EXTRAS}", re.search(r"ARG EXTRAS=(.*)", RECIPE)[1])
    subprocess.run(shlex.split(install), cwd=source, env=environment, check=True)
    start, health = (
        json.loads(re.search(rf"{word} (\[.*\])", RECIPE)[1].replace("8470", str(port)))
        for word in ("ENTRYPOINT", "CMD")
    )
    assert shutil.which("batchfit", path=environment["PATH"]).startswith(str(tmp_path))

    def is_healthy():
        return not subprocess.run(health, env=environment, capture_output=True).returncode

    assert not is_healthy()
    with subprocess.Popen(
        [*start, "--host", "127.0.0.1", "--port", str(port)], env=environment
    ) as service:
        try:
            eventually(is_healthy)
        finally:
            service.terminate()
    assert service.returncode == 0
