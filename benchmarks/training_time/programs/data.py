"""The data of these trainings.

Fashion-MNIST is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research, MIT licence), and
is read from Debian's dataset-fashion-mnist. The text is Python's own documentation and source.
"""

import argparse
import gzip
import json
import random
import re
import sysconfig
from pathlib import Path

import numpy as np

PACKAGES = ("asyncio", "email", "tkinter", "unittest", "logging", "multiprocessing")


def arguments(**defaults):
    parser = argparse.ArgumentParser()
    for name, value in {"seed": 0, **defaults}.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
    return parser.parse_args()


def show(**result):
    print(json.dumps(result))


def clothes(part, count, side=28):
    """The first `count` images of `train` or `t10k`, shrunk to `side`, and their labels."""

    def read(name, header, size):
        with gzip.open(f"/usr/share/datasets/fashion-mnist/{part}-{name}-ubyte.gz") as file:
            return np.frombuffer(file.read(header + count * size), np.uint8, offset=header)

    images = read("images-idx3", 16, 784).reshape(count, side, 28 // side, side, 28 // side)
    return images.mean((2, 4), dtype="float32") / 255, read("labels-idx1", 8, 1).astype("int64")


def manual():
    """Python's language reference, as codes below 128."""
    from pydoc_data.topics import topics

    text = re.sub(r"\s+", " ", " ".join(dict.fromkeys(topics.values())))
    return np.frombuffer(text.encode("ascii", "ignore"), np.uint8).astype("int64")


def lines_by_package(count):
    """Lines of the standard library, each with the number of its package."""
    found = []
    for label, package in enumerate(PACKAGES):
        files = sorted(Path(sysconfig.get_path("stdlib"), package).glob("*.py"))
        lines = {line.strip() for file in files for line in file.read_text("utf-8").splitlines()}
        long = sorted(line for line in lines if len(line) > 45)
        found += [(line, label) for line in random.Random(0).sample(long, count // len(PACKAGES))]
    random.Random(0).shuffle(found)
    return found
