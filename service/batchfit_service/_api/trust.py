"""Decides what a descriptor that came over HTTP may touch."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchfit import Spec, SpecError
from batchfit._secrets.arguments import mask_arguments
from batchfit._secrets.finding import MASK
from batchfit._tuning.preflight import preflight
from batchfit_probe.project.files import is_installed
from batchfit_service._api.problems import ApiError

_MOST_PATH_PARTS = 2000


def admit(spec: Spec, allowed: Sequence[Path]) -> Spec:
    """The descriptor with its `root` resolved, if all that it names lies in an allowed folder."""
    for folder in allowed:
        if _is_within(place := _resolve(folder / spec.root), allowed):
            spec = spec._with_folder_marked(place)
    sources = spec._sources()
    model = sources["model.source"]
    if model.catalogue:
        names = model.catalogue.safe_args
        for name, value in spec.model.args.items():
            if name not in names or not isinstance(value, int | float):
                fix = f"{model.scheme} takes numbers or booleans for {', '.join(names)}"
                raise _refusal(f"model.args.{name}", f"is not allowed over REST; {fix}")
    local = {key: source for key, source in sources.items() if source.is_local}
    if not local and not spec.interpreter and spec.root == ".":
        preflight(spec)
        return spec
    if not allowed:
        fix = "start the service with --allow-code DIR"
        key = next(iter(local), "interpreter" if spec.interpreter else "root")
        raise _refusal(key, f"names files on the server; {fix}")
    roots = [_resolve(folder / spec.root) for folder in allowed]
    roots = [root for root in roots if _is_within(root, allowed)]
    if not roots:
        raise _outside("root", spec.root)
    roots = list(dict.fromkeys(filter(os.path.isdir, roots))) or roots[:1]
    root = max(roots, key=lambda own: sum(bool(source.find(own)) for source in local.values()))
    for key, source in local.items():
        # Judged whether or not it exists, so that the answer reveals nothing about other folders.
        path = source.find(root) if source.is_module else root / _expanded(source.target)
        if path is None or not _is_within(_resolve(path), allowed):
            raise _outside(key, source.target)
    if cause := spec._program().why_not_over_rest(model):
        raise _refusal("model.source", cause)
    for key, args in (
        ("model.args", spec.model.args),
        ("model.generation", spec.model.generation),
        ("dataset.args", spec.dataset.args),
        ("model.argv", list(_parts(spec.model.argv))),
        # The launcher itself is never run.
        ("model.launcher", list(_parts(spec.model.launcher[1:]))),
    ):
        texts = dict.fromkeys(_strings(args))
        # Each part costs a look at the disk.
        if sum(text.count("/") + 1 for text in texts) > _MOST_PATH_PARTS:
            cause = f"holds more than {_MOST_PATH_PARTS:,} texts and slashes"
            raise SpecError([(key, f"{cause}; put them in a file, and name that")])
        for text in texts:
            if not _is_within(_resolve(root / _expanded(text)), allowed):
                raise _outside(key, _quotable(text, spec) if key == "model.argv" else text)
    for key, source in local.items():
        if len(roots) > 1 and not any(map(source.find, roots)):
            places = " or ".join(map(str, roots))
            raise SpecError([(key, f"{source.target} does not exist in {places}; check its name")])
    interpreter = spec.interpreter and _interpreter(spec.interpreter, root, allowed)
    admitted = preflight(spec.model_copy(update={"root": str(root), "interpreter": interpreter}))
    return admitted if admitted._names_files() else spec.model_copy(update={"root": "."})


def as_seen_from(spec: Spec, folder: str, allowed: Sequence[Path]) -> Spec:
    """Paths mean what they do to the caller, if its folder and its files are allowed here."""
    local = [source for source in spec._sources().values() if source.is_local]
    depends_on_it = any(source.depends_on_root for source in local)
    if spec.root != "." or not depends_on_it or not folder.startswith("/"):
        return spec
    if not _is_within(root := _resolve(Path(folder)), allowed):
        return spec
    found = (source.find(root) for source in local)
    is_there = all(path and _is_within(_resolve(path), allowed) for path in found)
    return spec.model_copy(update={"root": str(root)}) if is_there else spec


def admit_stored(spec: Spec, allowed: Sequence[Path]) -> Spec:
    """A job's descriptor is checked again: it may have been published, or allowed only earlier."""
    if any(source.scheme == "live" for source in spec._sources().values()):
        fix = "only batchfit.tune, given the same objects, can use its trials"
        raise SpecError([("", f"it measured live objects, which never go over HTTP; {fix}")])
    return admit(spec if spec._names_files() else spec.model_copy(update={"root": "."}), allowed)


def _interpreter(name: str, root: Path, allowed: Sequence[Path]) -> str:
    """A virtual environment's Python is a link to one elsewhere, so only its folder is resolved."""
    path = root / _expanded(name)
    path = path / "bin/python" if os.path.isdir(path) else path  # noqa: PTH112 - it never raises
    path = _resolve(path.parent) / path.name
    if not _is_within(path, allowed) or not re.fullmatch(r"python[\d.]*", path.name):
        fix = "name a python under an --allow-code folder, such as .venv/bin/python"
        raise _refusal("interpreter", f"{name!r} is not allowed; {fix}")
    return str(path)


def _expanded(name: str) -> str:
    return os.path.expanduser(name)  # noqa: PTH111 - Path's raises for an unknown user


def _resolve(path: Path) -> Path:
    return Path(os.path.realpath(str(path).replace("\0", "")))


def _is_within(path: Path, allowed: Sequence[Path]) -> bool:
    return not is_installed(path) and any(path.is_relative_to(folder) for folder in allowed)


def _strings(value: object) -> Iterator[str]:
    """Any text in a factory's arguments may be used as a path."""
    if isinstance(value, str):
        yield value.replace("\0", "")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _parts(argv: Sequence[str]) -> Iterator[str]:
    """A path may also be a part of a word, as in `--out=/tmp`, `-o/tmp` or `files=[a,/b]`."""
    for word in argv:
        yield word
        yield word.partition("=")[2]
        yield re.sub(r"^-\w", "", word)
        yield from re.split(r"""[=,;\s'"\[\](){}]|file://""", word)


def _quotable(part: str, spec: Spec) -> str:
    """A refusal may quote a part of an argument only if it holds nothing of a secret."""
    return part if part in _parts(mask_arguments(spec.model.argv)) else MASK


def _outside(key: str, name: str) -> ApiError:
    return _refusal(key, f"{name[:300]!r} is not under an --allow-code folder; move it into one")


def _refusal(key: str, message: str) -> ApiError:
    return ApiError(403, "not_allowed", message, key)
