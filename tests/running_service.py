"""A real `batchfit serve` on a free loopback port."""

import contextlib
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx2

from batchfit_client import Client
from support import COMMAND

# A service lists its devices by importing each framework that is installed.
_WITH_FEW_FRAMEWORKS = [
    sys.executable,
    "-c",
    "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'mindspore', 'tvm']));"
    "import batchfit_cli; batchfit_cli.main()",
]


@contextlib.contextmanager
def serving(home, *options, port=0, stderr=None, before=(), all_frameworks=False, **variables):
    program = COMMAND if all_frameworks else _WITH_FEW_FRAMEWORKS
    command = [*before, *program, "serve", "--port", str(port), *map(str, options)]
    environment = os.environ | {"BATCHFIT_HOME": str(home)} | variables
    streams = {"stdout": subprocess.PIPE, "stderr": stderr, "text": True}
    with subprocess.Popen(command, env=environment, **streams) as process:
        try:
            url, link = (re.search(r"http://[^\s;]+", process.stdout.readline())[0] for _ in "12")
            token = variables.get("BATCHFIT_TOKEN") or (home / "token").read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with (
                httpx2.Client(base_url=url, headers=headers, timeout=90, trust_env=False) as http,
                Client(url, token, timeout=90) as client,
            ):
                about = {"url": url, "link": link, "token": token, "port": int(url.split(":")[-1])}
                yield SimpleNamespace(http=http, client=client, process=process, home=home, **about)
        finally:
            process.terminate()
