"""What the contract's models do on the side in each step, in any framework."""

import ctypes
import os
import re
import time
import weakref
from pathlib import Path

import numpy

KEPT, _BUILT = [], []


def act(quirk, shape, log_file=None):
    size = shape[0]
    if log_file:
        with Path(log_file).open("a") as log:
            print(*shape, file=log)
    if quirk == "spiky":
        numpy.ones(32 * 2**20 * size, "uint8")
    if quirk == "leaky":
        KEPT.append(numpy.ones(2**20, "uint8"))
    if size <= 8:
        return
    if quirk == "segfault":
        ctypes.string_at(0)
    if quirk == "abort":
        os.write(2, b"failed assertion `Error: total bytes of NDArray > 2**32'\n")
        os.abort()
    if quirk == "hang":
        time.sleep(10**6)
    if quirk == "possibly_oom":
        raise RuntimeError("No algorithm worked!")


def lengths():
    """Of 200 sequences, one is far longer than the rest."""
    return [300 if index == 137 else 3 + index % 5 for index in range(200)]


def record(file, size, dtype, is_compiled):
    """How a step really ran, or is being traced to run."""
    with Path(file).open("a") as log:
        print(size, re.search(r"b?float\d+", str(dtype).lower())[0], is_compiled, file=log)
    return 0


def only_one(make):
    """A new model, unless an earlier one is still alive."""
    assert not any(model() is not None for model in _BUILT), "an earlier model is still alive"
    _BUILT.append(weakref.ref(model := make()))
    return model
