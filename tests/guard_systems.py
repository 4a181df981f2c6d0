"""Runs a command as on another system: as a plain user, with a mount, or on a kernel that refuses
what a guard needs. The last is a stand-in, made with a seccomp filter.

    python guard_systems.py [--user ID] [--bind SOURCE TARGET]... [--without FEATURE]... -- COMMAND
"""

import argparse
import ctypes
import errno
import os
import platform
import stat
import struct
import sys
from pathlib import Path

# For each of batchfit's guards, what a system must lack for it to be chosen.
LACKING = {
    "overlay": [],
    "supervised": ["mounts"],
    "landlock": ["mounts", "listener"],
    "unenforced": ["mounts", "landlock"],
}
_UNSHARE, _SECCOMP = {"x86_64": (272, 317)}.get(platform.machine(), (97, 277))
_LIBC = ctypes.CDLL(None, use_errno=True)


def under(guard, user=None, binds=()):
    """The words to put before a command."""
    words = [word for feature in LACKING[guard] for word in ("--without", feature)]
    words += ["--user", str(user)] if user else []
    words += [str(word) for pair in binds for word in ("--bind", *pair)]
    return [sys.executable, __file__, *words, "--"]


def _call(name, *arguments):
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    if getattr(_LIBC, name)(*words):
        raise OSError(ctypes.get_errno(), name)


def _bind(source, target):
    _call("mount", os.fsencode(source), os.fsencode(target), None, 0x5000, None)


def _open_the_way_to(folder):
    """Python may be installed in root's home, which another user cannot enter."""
    for above, inner in zip(folder.parents, (folder, *folder.parents), strict=False):
        if not above.stat().st_mode & stat.S_IXOTH:
            handle = os.open(inner, os.O_PATH)
            _call("mount", b"tmpfs", bytes(above), b"tmpfs", 0, b"mode=755")
            inner.mkdir()
            _bind(f"/proc/self/fd/{handle}", inner)


def _refuse(features):
    load, if_equal, if_any_bit, give, allow, fail = 0x20, 0x15, 0x45, 0x06, 0x7FFF0000, 0x50000
    rules = {
        "mounts": [(if_equal, 0, 1, _UNSHARE), (give, 0, 0, fail | errno.EPERM)],
        "landlock": [(if_equal, 0, 1, 444), (give, 0, 0, fail | errno.ENOSYS)],
        "listener": [
            (if_equal, 0, 4, _SECCOMP),
            (load, 0, 0, 24),
            (if_any_bit, 0, 1, 8),
            (give, 0, 0, fail | errno.EBUSY),
            (give, 0, 0, allow),
        ],
    }
    steps = [(load, 0, 0, 0), *(step for name in features for step in rules[name])]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", 38, 1, 0, 0, 0)
    _call("prctl", 22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--user", type=int)
    parser.add_argument("--bind", nargs=2, action="append", default=[])
    parser.add_argument("--without", action="append")
    parser.add_argument("command", nargs="+")
    args = parser.parse_args()
    if args.user or args.bind:
        _call("unshare", 0x20000)
        _call("mount", None, b"/", None, 0x44000, None)
    for pair in args.bind:
        _bind(*pair)
    if args.user:
        for folder in (sys.base_prefix, Path(__file__).parents[1]):
            _open_the_way_to(Path(folder).resolve())
        os.setgroups([])
        os.setgid(args.user)
        os.setuid(args.user)
    if args.without:
        _refuse(args.without)
    os.execvp(args.command[0], args.command)


if __name__ == "__main__":
    main()
