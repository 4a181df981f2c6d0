"""Starts a script in real, guarded probes, without a search around them.

    python guarded_starts.py STARTS DESCRIPTOR_JSON

It prints the script's output, and last the guard, its notes and any failure as a line of JSON.
"""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from guard_systems import under


def start(root, script, *argv, guard="overlay", starts=1, user=None, binds=(), env=None, **keys):
    spec = {"model": {"source": f"script:{script}", "argv": list(map(str, argv))}, **keys}
    done = subprocess.run(
        [*under(guard, user, binds), sys.executable, __file__, str(starts), json.dumps(spec)],
        cwd=root,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    *lines, last = done.stdout.splitlines()
    return SimpleNamespace(lines=lines, **json.loads(last))


def state_of(*folders):
    """All that a trial must leave as it is."""
    state = {}
    for path in (path for folder in folders for path in (folder, *folder.rglob("*"))):
        found = path.lstat()
        content = (
            path.readlink() if path.is_symlink() else path.is_file() and hash(path.read_bytes())
        )
        state[path] = (content, found.st_mode, found.st_uid, found.st_gid, found.st_mtime_ns)
    return state


def main():
    from batchfit import Spec
    from batchfit._process.benches.loop import LoopBench
    from batchfit._process.clock import JobClock
    from batchfit._process.host import available_memory
    from batchfit._process.launcher import Launcher
    from batchfit._process.protection.protection import protecting
    from batchfit._search.bench import Point
    from batchfit_probe.protocol.messages import Failure

    job = Spec.load(json.loads(sys.argv[2]), {"root": Path.cwd()}).model_dump(mode="json")
    output, failure = [], None
    with (
        protecting(job) as protection,
        Launcher("torch", job, "cpu", None, output.append, protection) as launcher,
        contextlib.closing(LoopBench(launcher, "cpu", JobClock(300))) as bench,
    ):
        bench.open(available_memory())
        try:
            bench.load()
            for number in range(1, int(sys.argv[1])):
                bench.warm_up(Point(number, "as-is"), 1, "search")
        except Failure as error:
            failure = f"{error.message}\n{error.traceback}"
    notes = {note.code: note.message for note in protection.observations.notes()}
    print("".join(output))
    print(json.dumps({"guard": protection.plan.method, "notes": notes, "failure": failure}))


if __name__ == "__main__":
    main()
