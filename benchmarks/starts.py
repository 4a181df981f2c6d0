"""Counts how often a job starts its script. The script itself reports each start, over loopback.

    python benchmarks/starts.py [NAME...] [--start SECONDS]

The scripts are those of patched/programs that have a DataLoader, with a slow start put before them.
"""

import argparse
import shutil
import socket
import sys
import tempfile
from pathlib import Path

from harness import verdict
from patched.run import PROGRAMS, output_of, write_images

MOST_STARTS = {"throughput": 5, "auto": 10}
SLOW_START = """
import socket, time
socket.socket(type=socket.SOCK_DGRAM).sendto(b".", ("127.0.0.1", {port}))
time.sleep({seconds})
"""


def measure(name, objective, folder, seconds):
    root = shutil.copytree(PROGRAMS, folder / f"{name}-{objective}")
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        script = root / f"{name}.py"
        start = SLOW_START.format(port=listener.getsockname()[1], seconds=seconds)
        script.write_text(start + script.read_text())
        command = ["tune", script.name, "--objective", objective, "--json"]
        report = output_of([sys.executable, "-m", "batchfit_cli", *command], root)
        listener.sendto(b"", listener.getsockname())
        starts = sum(1 for _ in iter(lambda: listener.recv(1), b""))
    best, trials = report["recommendation"], report["trials"]
    changes = ", ".join(f"{c['setting']} {c['after']}" for c in best["changes"]) or "none"
    print(
        f"| {name} | {report['objective']} | {starts} | {len(trials)} | {changes} "
        f"| {best['speedup']:.2f}x | {report['elapsed_seconds']:.0f} |",
        flush=True,
    )
    return starts <= MOST_STARTS[objective] and best["confirmed"]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=["augmented", "pictures", "remote", "table"])
    parser.add_argument("--start", type=float, default=3)
    args = parser.parse_args()
    print(
        "| script | objective | starts | trials | changes | gain | seconds |\n" + "| --- " * 7 + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        write_images(Path(folder, "images"))
        verdict(
            {
                f"{name}, {objective}: confirmed in at most {most} starts": measure(
                    name, objective, Path(folder), args.start
                )
                for name in args.names
                for objective, most in MOST_STARTS.items()
            }
        )


if __name__ == "__main__":
    main()
