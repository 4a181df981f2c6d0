"""Finds and reads the images of an `imagefolder:`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from batchfit_probe.protocol.messages import refusal

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".ppm", ".pgm", ".tif", ".tiff")
_TRAINING = re.compile(r"(.*[_ -])?train(ing)?([_ -]?(set|data|images|\d+))?", re.I)
_HELD_OUT = re.compile(
    r"(.*[_ -])?(val|valid|validation|test|testing|dev|eval)([_ -]?(set|data|images|\d+))?", re.I
)
_LAYOUT = "An image folder holds one sub-folder of images per class."


class ImageFiles(NamedTuple):
    """Each image's file and class number, and warnings by their code."""

    files: list[str]
    labels: list[int]
    notes: dict[str, str]


def listing(folder: Path, suffixes: tuple[str, ...] = _SUFFIXES) -> ImageFiles:
    """Hidden files and folders without images are left out. Of several splits, it takes `train`."""
    if not folder.is_dir():
        raise refusal("bad_dataset", f"{folder} is not a folder. {_LAYOUT}")
    entries = sorted(entry for entry in folder.iterdir() if _is_visible(entry.name))
    found = {entry.name: sorted(_images(entry, suffixes)) for entry in entries if entry.is_dir()}
    classes = {name: files for name, files in found.items() if files}
    if not classes:
        raise refusal("bad_dataset", f"{folder} has no sub-folder with images. {_LAYOUT}")
    if split := _training_split(folder, classes):
        inner = listing(folder / split, suffixes)
        if others := ", ".join(f"{name}/" for name in classes if name != split):
            text = (
                f"Only {split}/ was read, not {others}. For another, name it in `dataset.source`."
            )
            return inner._replace(notes={"data_left_out": text})
        return inner
    loose = sum(entry.name.lower().endswith(suffixes) for entry in entries)
    text = f"{loose:,} images lie in {folder} itself, and were left out. {_LAYOUT}"
    return ImageFiles(
        [file for files in classes.values() for file in files],
        [label for label, files in enumerate(classes.values()) for _ in files],
        {"data_left_out": text} if loose else {},
    )


def _training_split(folder: Path, classes: dict[str, list[str]]) -> str | None:
    """`train` may also be a class, beside `bus` and `car`."""
    training = [name for name in classes if _TRAINING.fullmatch(name)]
    held_out = [name for name in classes if _HELD_OUT.fullmatch(name)]
    is_nested = len(training) == 1 and all(
        Path(file).parent != folder / training[0] for file in classes[training[0]]
    )
    if len(training) == 1 and (held_out or (is_nested and len(classes) <= 2)):
        return training[0]
    if len(classes) > 1 and len(training) + len(held_out) == len(classes):
        names = ", ".join(f"{name}/" for name in classes)
        message = f"{folder} holds the splits {names}; name one of them in `dataset.source`"
        raise refusal("bad_dataset", message)
    return None


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir")


def _images(folder: Path, suffixes: tuple[str, ...]) -> Iterator[str]:
    for top, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(_is_visible, folders)
        for name in filter(_is_visible, names):
            if name.lower().endswith(suffixes):
                yield f"{top}{os.sep}{name}"


class Pictures:
    """A dataset of images and labels. `convert` gets each as a PIL image in RGB."""

    def __init__(self, found: ImageFiles, convert: Callable[[Any], Any]) -> None:
        self._found, self._convert = found, convert

    def __len__(self) -> int:
        return len(self._found.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        from PIL import Image

        file = self._found.files[index]
        with Image.open(file) as picture:
            return self._convert(picture.convert("RGB")), self._found.labels[index]
