"""The `metal` extra, resolved for other platforms without installing it."""

import os
import re
import ssl
import subprocess
import sys

import pytest

from support import REPOSITORY


@pytest.mark.long
@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("aarch64-apple-darwin", {"tensorflow": "2.19", "tensorflow-metal": "1.2"}),
        ("x86_64-apple-darwin", {"tensorflow-macos": "2.12", "tensorflow-metal": "0.8"}),
        ("x86_64-manylinux_2_28", {}),
        ("aarch64-manylinux_2_28", {}),
    ],
)
def test_metal_is_a_matching_pair_on_macs_and_nothing_elsewhere(platform, expected):
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--extra", "metal"]
    command += ["--python-platform", platform, "--python-version", "3.11", "--only-binary", ":all:"]
    environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "13.0"}
    # uv would use certificates of its own.
    if certificates := os.environ.get("PIP_CERT") or ssl.get_default_verify_paths().cafile:
        environment["SSL_CERT_FILE"] = certificates
    pins = subprocess.check_output(
        [*command, "--quiet"], cwd=REPOSITORY, env=environment, text=True
    )
    assert "fastapi==" in pins
    assert dict(re.findall(r"(?m)^(tensorflow(?:-m\w+)?)==(\d+\.\d+)", pins)) == expected
