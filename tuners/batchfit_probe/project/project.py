"""Imports the user's code from the project root."""

from __future__ import annotations

import difflib
import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from batchfit_probe.project import advice, live
from batchfit_probe.project.files import digest, is_installed
from batchfit_probe.project.places import Places
from batchfit_probe.project.watching import Watch
from batchfit_probe.protocol.messages import refusal

_OWN_FOLDER = Path(__file__).resolve().parents[1]


class Project:
    """`allowed` lists the folders that code may come from; None allows any."""

    def __init__(
        self, root: str, allowed: list[str] | None, copied: dict[str, Any] | None = None
    ) -> None:
        self.root = Path(root).resolve()
        self._allowed = None if allowed is None else [Path(folder) for folder in allowed]
        self._named_files: set[Path] = set()
        self._has_run_code = False
        os.chdir(self.root)
        self._places = Places(self.root, self._allowed or [], Path("/"))
        self._watch = Watch(self._places)
        self._live_files: dict[str, str] = copied["files"] if copied else {}
        # Live objects must find their classes where the caller found them.
        sys.path[:0] = [*(copied["path"] if copied else []), str(self.root), str(self.root / "src")]
        importlib.invalidate_caches()

    def path(self, name: str) -> Path:
        path = (self.root / Path(name).expanduser()).resolve()
        self._require_allowed(path, name)
        return path

    def loaded(self, name: str) -> Path:
        """The path of a file whose content is part of the question."""
        path, as_named = (
            self.path(name),
            Path(os.path.normpath(self.root / Path(name).expanduser())),
        )
        # By its own name, since a link on the way may later lead elsewhere.
        self._named_files.add(as_named if as_named.resolve() == path else path)
        return path

    def _note_reads(self, arguments: Iterable[object]) -> None:
        """From now on, count the files that the user's code reads, and those of the project that
        `arguments` name."""
        names = (text for text in arguments if isinstance(text, str) and "\0" not in text)
        self._watch.start(n for n in names if self._places.is_users(self._places.real(n)))

    def _data_factory(self, source: str, args: dict[str, Any]) -> Callable[[], Any]:
        """The factory named by `dataset.source`, with its arguments."""
        factory = self.function(source)

        def make() -> Any:
            with advice.advising(lambda message: advice.for_building(message, "dataset.args")):
                return factory(**args)

        return make

    def function(self, source: str) -> Callable[..., Any]:
        """The object named by `python:FILE_OR_MODULE:NAME`, or by a `live:` source."""
        self._has_run_code = True
        if source.startswith("live:"):
            return live.unpack(Path(self._live_files[source]))
        target, _, name = source.removeprefix("python:").rpartition(":")
        with advice.advising(advice.for_import):
            module = self._import(target)
        if not callable(found := getattr(module, name, None)):
            nearest = difflib.get_close_matches(name, dir(module), n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "check the name"
            raise refusal("not_found", f"{target} defines no function or class {name!r}; {hint}")
        if self._allowed is not None:
            try:
                origin = Path(inspect.getfile(inspect.unwrap(found))).resolve()
            except TypeError:
                origin = Path("/")
            self._require_allowed(origin, f"the definition of {name}")
        return found  # type: ignore[no-any-return]

    def _files(self) -> dict[str, str]:
        """The files that the answer rests on so far. The tuner fills in the empty digests."""
        watched = self._watch.inputs(any_size_in_project=True)
        # A catalogue's model owes nothing to whatever lies in the working directory.
        if self._has_run_code:
            watched |= self._watch.modules(beside_project=not self._live_files)
        files = dict.fromkeys(sorted(watched), "") | {
            os.path.relpath(path, self.root): digest(path)
            for path in sorted(self._named_files)
            if path.exists() and not is_installed(path) and _OWN_FOLDER not in path.parents
        }
        for stem in map(Path, self._live_files.values()):
            files |= {f"live:{f.name}": digest(f) for f in stem.parent.glob(f"{stem.name}*")}
        return files

    def _require_allowed(self, path: Path, what: str) -> None:
        if self._allowed is None:
            return
        if is_installed(path) or not any(path.is_relative_to(f) for f in self._allowed):
            raise refusal(
                "not_allowed",
                f"{what} is outside the service's --allow-code folders, or in an installed "
                "package; define it in a file under one of them",
            )

    def _import(self, target: str) -> ModuleType:
        if not target.endswith(".py"):
            try:
                return importlib.import_module(target)
            except ModuleNotFoundError as error:
                if not f"{target}.".startswith(f"{error.name}."):
                    raise
                message = f"no module {target!r} in {self.root} or its src/; check `root`"
                raise refusal("not_found", message) from None
        file = self.loaded(target)
        # Importing by its real name lets relative imports work, and spawned workers unpickle it.
        base, name = self._importable_name(file)
        if str(base) not in sys.path:
            sys.path.insert(0, str(base))
        if _resolves_to(name, file, base):
            return importlib.import_module(name)
        return _import_under_private_name(file)

    def _importable_name(self, file: Path) -> tuple[Path, str]:
        base = file.parent
        while (base / "__init__.py").is_file() and base != base.parent:
            base = base.parent
        for top in (self.root / "src", self.root):
            if base.is_relative_to(top):
                # Like running the file as a script, its neighbours can be imported too.
                sys.path.append(str(base))
                base = top
                break
        parts = file.relative_to(base).with_suffix("").parts
        return base, ".".join(part for part in parts if part != "__init__")


def _resolves_to(name: str, file: Path, base: Path) -> bool:
    """False when another module has the name, as with a file called `types.py`."""
    if len(name.split(".")) != len(file.relative_to(base).parts) - (file.stem == "__init__"):
        return False
    try:
        top = importlib.util.find_spec(name.partition(".")[0])
    except (ImportError, ValueError):
        return False
    places = [top.origin, *(top.submodule_search_locations or [])] if top else []
    return any(place and file.is_relative_to(Path(place).resolve()) for place in places)


def _import_under_private_name(file: Path) -> ModuleType:
    name = "_batchfit_user_" + hashlib.sha256(bytes(file)).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]
