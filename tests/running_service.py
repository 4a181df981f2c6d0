"""A real `batchfit serve` on a free loopback port."""

import contextlib
import os
import re
import subprocess
from types import SimpleNamespace

import httpx2

from batchfit_client import Client
from support import COMMAND


@contextlib.contextmanager
def serving(home, *options):
    command = [*COMMAND, "serve", "--port", "0", *map(str, options)]
    environment = os.environ | {"BATCHFIT_HOME": str(home)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            token = (home / "token").read_text().strip()
            headers = {"Authorization": f"Bearer {token}"}
            with (
                httpx2.Client(base_url=url, headers=headers, timeout=90, trust_env=False) as http,
                Client(url, token, timeout=90) as client,
            ):
                yield SimpleNamespace(url=url, http=http, client=client, process=process, home=home)
        finally:
            process.terminate()
