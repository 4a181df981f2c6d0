"""Tells the user's own files from those of the system, the interpreter and caches."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

_STARTED = time.time()
_OURS = Path(__file__).parents[1]
_SYSTEM = ["/proc", "/sys", "/dev", "/etc", "/private/etc", "/run/secrets", "/run/user"]
_SYSTEM += ["/var/cache", "/var/run", "/System", "/Library", "/nix/store", "/snap", "/opt/homebrew"]
# The parts of an installation. Its folder, such as /usr, may hold projects as well.
_INSTALLED = ("bin", "sbin", "etc", "include", "lib", "lib64", "share", "ssl", "pyvenv.cfg")
_CACHE_VARIABLES = ["XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "KERAS_HOME"]
_CACHE_VARIABLES += ["HF_MODULES_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]
_CACHE_VARIABLES += ["MPLCONFIGDIR", "PYTHONPYCACHEPREFIX"]
_NOT_INPUT = re.compile(
    r"""/(
        \w+-packages | [^/]+\.(dist|egg)-info | \.git | \.hg | \.conda | \.pyenv | \.local/share
        # Caches
      | __pycache__ | \.cache | Library/Caches | \.keras | \.triton | \.nv | torchinductor_[^/]+
        # Logins, which are renewed all the time and do not change a step
      | \.ssh | \.aws | \.azure | \.kube | \.docker | \.kaggle | \.netrc | \.config/gcloud
    )/""",
    re.VERBOSE,
)


class Places:
    """Takes and gives absolute, real paths as text, since it is asked while files are opened.

    Args:
        folders: The project's folders beside its root.
        prefix: Where the code runs in a mirror of the file system, that mirror's top folder.
    """

    def __init__(self, root: Path, folders: Iterable[Path], prefix: Path) -> None:
        self.root = str(root)
        self._root_parts = self.root.rstrip("/").split("/")
        self._project = tuple(map(_as_folder, (root, *folders)))
        self._prefix = str(prefix).rstrip("/")
        installations = {"/", "/usr", "/usr/local", sys.prefix, sys.base_prefix}
        # Two folders above a mirror lies the trial's own folder.
        others: list[str | Path] = [*_SYSTEM, *prefix.parents[1:2]]
        others += [_OURS, _OURS.with_name("batchfit")]
        others += [Path(top, part) for top in installations for part in _INSTALLED]
        others += [self.real(os.environ[name]) for name in _CACHE_VARIABLES if os.environ.get(name)]
        if torch_home := os.environ.get("TORCH_HOME"):
            others.append(self.real(f"{torch_home}/hub"))
        self._others = self._without_root(others)
        self._temporary = os.path.realpath(tempfile.gettempdir())

    def real(self, name: str) -> str:
        """The path that a name in the running code stands for. Links stay as they are, because
        they may later lead elsewhere."""
        if not name.startswith("/"):
            name = f"{os.getcwd()}/{name}"  # noqa: PTH109
        if "/.." in name:
            # After a link, `..` is the parent of the link's target.
            folder, up, rest = f"{name}/".rpartition("/../")
            name = f"{os.path.realpath(folder + up)}/{rest}" if up else name
        name = os.path.normpath(name).replace("//", "/")
        is_mirrored = f"{name}/".startswith(f"{self._prefix}/")
        return (name.removeprefix(self._prefix) or "/") if is_mirrored else name

    def branch(self, path: str) -> tuple[int, list[str]]:
        """How many of its first parts it shares with the root, and the rest."""
        parts, shared = path.rstrip("/").split("/"), 0
        for own, roots in zip(parts, self._root_parts, strict=False):
            if own != roots:
                break
            shared += 1
        return shared, parts[shared:]

    def is_users(self, path: str) -> bool:
        """The project itself may lie in a cache, so only the way from its root counts."""
        if f"{path}/".startswith(self._others):
            return False
        return not _NOT_INPUT.search("/".join(["", *self.branch(path)[1], ""]))

    def in_project(self, path: str) -> bool:
        return f"{path}/".startswith(self._project) and self.is_users(path)

    def is_temporary(self, path: str) -> bool:
        """Whether it lies in a temporary folder that the job made or wrote to."""
        if not path.startswith(f"{self._temporary}/"):
            return False
        top = Path(self._temporary, path.removeprefix(f"{self._temporary}/").partition("/")[0])
        if any(Path(folder).is_relative_to(top) for folder in self._project):
            return False
        try:
            return (
                top.name.startswith(("bf-", "batchfit-")) or Path(path).stat().st_mtime > _STARTED
            )
        except OSError:
            return not top.exists()

    def name(self, path: str) -> str:
        """By its path from the root if it lies in or beside it, as `../common/base.json` does."""
        relative = os.path.relpath(path, self.root)
        return path if relative.startswith("../../../") else relative

    def _without_root(self, folders: Iterable[str | Path]) -> tuple[str, ...]:
        return tuple(f for f in map(_as_folder, folders) if not self._project[0].startswith(f))


def _as_folder(path: str | Path) -> str:
    return f"{str(path).rstrip('/')}/"
