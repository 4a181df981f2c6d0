"""Starts a service, asks it about ResNet-18 through the client, and prints the answer."""

import contextlib
import subprocess
import sys
from pathlib import Path

from batchfit import BatchfitError
from batchfit_client import Client, ServiceUnreachableError

DESCRIPTOR = Path(__file__).with_name("resnet18.yaml")


def ask() -> None:
    with Client() as client:
        if best := client.lookup(DESCRIPTOR):
            print(f"Found a stored answer.\n{best.reason}")
            return
        print("Tuning ResNet-18, for a minute at most...")
        report = client.submit(DESCRIPTOR).wait(progress=True)
        for warning in report.warnings:
            print(f"{warning.code}: {warning.message}")
        print(report.recommendation.reason)


def is_serving() -> bool:
    with contextlib.suppress(ServiceUnreachableError), Client(retries=0) as client:
        client.lookup(DESCRIPTOR)
        return True
    return False


def main() -> None:
    if is_serving():
        ask()
        return
    command = [sys.executable, "-m", "batchfit_cli", "serve", *sys.argv[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            if not (greeting := service.stdout.readline()):
                sys.exit(service.wait())
            print(greeting, service.stdout.readline(), sep="", end="")
            ask()
            if sys.stdin.isatty() and sys.stdout.isatty():
                print("Still serving; press Ctrl-C to stop.")
                service.wait()
        except KeyboardInterrupt:
            pass
        finally:
            service.terminate()


if __name__ == "__main__":
    try:
        main()
    except BatchfitError as error:
        sys.exit(f"error: {error}")
