"""Starts a service of its own, has it tune a training script, and prints the answer."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from batchfit import BatchfitError
from batchfit_client import Client

SCRIPT = Path(__file__).resolve().with_name("own_script") / "classify_text.py"
JOB = {
    "model": {
        "source": f"script:{SCRIPT.name}",
        "argv": ["--batch-size", "{batch_size}", "--accumulate", "{accumulation_steps}"],
    },
    "limits": {"time": "50s"},
}


def main(log: Path) -> None:
    command = [sys.executable, "-m", "batchfit_cli", "serve", "--allow-code", SCRIPT.parent]
    command += ["--port", "0", *sys.argv[1:]]
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as service,
    ):
        try:
            if not service.stdout.readline():
                service.wait()
                sys.exit(log.read_text())
            link = service.stdout.readline().strip()
            print(f"Tuning {os.path.relpath(SCRIPT)}, for under a minute.", flush=True)
            with Client() as client:
                print(f"\n{client.submit(JOB).wait(progress=True)}\n\n{link}", flush=True)
            if sys.stdin.isatty() and sys.stdout.isatty():
                print("It is served until you press Ctrl-C.")
                service.wait()
        finally:
            service.terminate()


if __name__ == "__main__":
    # Apart from any service of yours, and gone afterwards.
    with tempfile.TemporaryDirectory() as home, contextlib.suppress(KeyboardInterrupt):
        for name in ("BATCHFIT_URL", "BATCHFIT_TOKEN", "BATCHFIT_DATABASE"):
            os.environ.pop(name, None)
        os.environ["BATCHFIT_HOME"] = home
        try:
            main(Path(home, "service.log"))
        except BatchfitError as error:
            sys.exit(f"error: {error}")
