"""What a script's text tells without running it. The tuner reads this too."""

from __future__ import annotations

import ast
import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from batchfit_probe import registry
from batchfit_probe.protocol.job import Job
from batchfit_probe.scripts.notebooks import is_notebook, python_source
from batchfit_probe.scripts.variables import READ_AT_IMPORT

_MAX_FILES = 60
_TRAINS = re.compile(r"\.backward\(|\boptim(izers?)?\b|\.fit\(|Trainer\b|\.train\(\)|GradientTape")
_INFERS = re.compile(r"no_grad|inference_mode|\.eval\(\)|\.predict\(|\.generate\(|pipeline\(")


_SETS_VARIABLE = re.compile(
    r"environ(?:\[|\.setdefault\()'((?:HF|TORCH|TRANSFORMERS|KERAS)_\w+)'(?:\] =|,)|load_dotenv\("
)


def script_of(job: Job | None) -> Script | None:
    scheme, _, target = job["model"]["source"].partition(":") if job else ("", "", "")
    return Script(target, job["root"]) if job and scheme == "script" else None


class Script:
    """`target` is a file, or `-m MODULE`. A module that is only installed has no `file`."""

    def __init__(self, target: str, root: str | Path) -> None:
        self.target, self.root = target, Path(root)
        self.module = target[2:].strip() if target.startswith("-m ") else None
        self.file: Path | None = self.root / os.path.expanduser(target)  # noqa: PTH111
        # Where Python looks first for what it imports.
        self.folder = self.root if self.module else Path(os.path.realpath(self.file)).parent
        if self.module:
            self.file = self._find(f"{self.module}.__main__") or self._find(self.module)
        self._files = [self.file] if self.file else []

    @property
    def is_notebook(self) -> bool:
        return self.file is not None and is_notebook(self.file)

    def why_unreadable(self) -> str | None:
        """For a notebook, whose file Python would not complain of."""
        try:
            if self.file and self.is_notebook and self.file.is_file():
                ast.parse(python_source(self.file))
        except SyntaxError as error:
            line = (error.text or "").strip()[:80]
            return f"a cell is not valid Python ({error.msg}): `{line}`; mend or remove it"
        except (OSError, ValueError) as error:
            return f"it is not a notebook ({error}); open and save it in Jupyter"
        return None

    def files(self) -> list[Path]:
        """Its own, then those of the project that it imports."""
        return list(self._trees)

    def _find(self, module: str, base: Path | None = None) -> Path | None:
        stem = module.replace(".", "/")
        places = [base] if base else [self.folder, self.root, self.root / "src"]
        files = (place / (stem + end) for place in places for end in (".py", "/__init__.py"))
        return next(filter(os.path.isfile, files), None)

    @cached_property
    def _trees(self) -> dict[Path, ast.Module]:
        """The script's own first, then those of the project's files that it imports."""
        trees, files = {}, self._files
        for file in files:
            with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
                trees[file] = tree = ast.parse(python_source(file))
                for level, name in _imports(ast.walk(tree)):
                    base = file.parents[min(level, len(file.parents)) - 1] if level else None
                    # Importing a module also runs the packages above it.
                    above = itertools.accumulate(name.split(".")[:-1], "{}.{}".format)
                    for found in (self._find(module, base) for module in (name, *above)):
                        if found and found not in files and len(files) < _MAX_FILES:
                            files.append(found)
        return trees

    def imports(self, at_top: bool = False) -> list[str]:
        """The dotted names that it takes from installed packages."""
        nodes = (iter(t.body) if at_top else ast.walk(t) for t in self._trees.values())
        names = dict.fromkeys(name for own in nodes for level, name in _imports(own) if not level)
        return [name for name in names if not self._find(name.partition(".")[0])]

    def packages_by_file(self) -> list[set[str]]:
        """The first word of each absolute import, the project's own among them."""
        each = (_imports(ast.walk(tree)) for tree in self._trees.values())
        return [{name.partition(".")[0] for level, name in own if not level} for own in each]

    def installed_packages(self) -> set[str]:
        """Those that it imports and the project does not hold, even as a folder of modules."""
        names = self.imports()
        own = {name.partition(".")[0] for name in names if self._find(name)}
        return {name.partition(".")[0] for name in names} - own

    def is_wholly_read(self) -> bool:
        """Whether each of the project's files that it imports was parsed."""
        return bool(self._trees) and len(self._trees) == len(self._files) < _MAX_FILES

    def used_names(self) -> set[str]:
        """Its names and attributes, with imports undone: `nn.Linear` is `torch.nn.Linear`."""
        return {name for tree in self._trees.values() for name in _used_names(tree)}

    def arguments_named(self, name: str) -> list[ast.expr]:
        nodes = (node for tree in self._trees.values() for node in ast.walk(tree))
        return [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == name]

    def own_packages(self) -> set[str]:
        """The names of the modules and packages beside it that it imports."""
        files = (file for file in list(self._trees)[1:] if file.is_relative_to(self.folder))
        tops = {file.relative_to(self.folder).parts[0].removesuffix(".py") for file in files}
        return {name for name in tops if self._find(name, self.folder)}

    def computes_environment(self) -> bool:
        """Whether it sets variables that `environment` cannot tell."""
        text = "".join(ast.unparse(tree) for tree in list(self._trees.values())[:1])
        return any(name not in self.environment() for name in _SETS_VARIABLE.findall(text))

    def environment(self) -> dict[str, str]:
        """The variables that it sets to fixed text, which must hold before anything is imported."""
        found: dict[str, str] = {}
        for tree in list(self._trees.values())[:1]:
            is_loaded = False
            for node in tree.body:
                before = dict(found)
                packages = (name.partition(".")[0] for _, name in _imports(iter([node])))
                is_loaded |= any(map(registry.framework_of_package, packages))
                match node:
                    case ast.Assign(
                        [ast.Subscript(owner, ast.Constant(str(name)))], ast.Constant(str(value))
                    ) if ast.unparse(owner).endswith("environ"):
                        found[name] = value
                    case ast.Expr(
                        ast.Call(call, [ast.Constant(str(name)), ast.Constant(str(value))])
                    ) if ast.unparse(call).endswith("environ.setdefault"):
                        found[name] = os.environ.get(name, value)
                if is_loaded and any(map(READ_AT_IMPORT.fullmatch, found.keys() - before.keys())):
                    found = before  # it comes too late in the real run too
        # The tuner chooses the device.
        return {name: value for name, value in found.items() if "VISIBLE_DEVICES" not in name}

    def texts(self) -> set[str]:
        nodes = (node for tree in self._trees.values() for node in ast.walk(tree))
        return {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}

    def only_defines(self) -> list[str]:
        """Its public functions and classes, if it calls none of them by itself."""
        body = next(iter(self._trees.values())).body if self._trees else []
        kinds = (ast.FunctionDef, ast.ClassDef)
        names = [node.name for node in body if isinstance(node, kinds)]
        statements = (node for node in body if not isinstance(node, kinds))
        used = {n.id for node in statements for n in ast.walk(node) if isinstance(n, ast.Name)}
        return [] if used.intersection(names) else [n for n in names if not n.startswith("_")]

    def may_train(self) -> bool:
        """An inference script often imports its model from the file that trains it."""
        own, *others = [_without_texts(tree) for tree in self._trees.values()] or [""]
        if _TRAINS.search(own) or not own:
            return True
        return not _INFERS.search(own) and any(map(_TRAINS.search, others))


def _without_texts(tree: ast.Module) -> str:
    """Its code alone: a docstring or a flag's help may speak of anything."""
    return re.sub(r"""(?s)(\'{3}|"{3}|['"])(\\.|.)*?\1""", "", ast.unparse(tree))


def imported_names(tree: ast.Module) -> dict[str, str]:
    """What each name stands for that an import gives a new meaning."""
    meant: dict[str, str] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            meant |= {alias.asname: alias.name for alias in node.names if alias.asname}
        elif isinstance(node, ast.ImportFrom):
            meant |= {a.asname or a.name: f"{node.module or ''}.{a.name}" for a in node.names}
    return meant


def _used_names(tree: ast.Module) -> Iterator[str]:
    meant = imported_names(tree)
    for node in ast.walk(tree):
        words = []
        while isinstance(node, ast.Attribute):
            words.append(node.attr)
            node = node.value
        first = meant.get(node.id, node.id) if isinstance(node, ast.Name) else ""
        if first or words:
            yield ".".join([first, *reversed(words)])


def _imports(nodes: Iterator[ast.AST]) -> Iterator[tuple[int, str]]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from [(node.level, node.module)] if node.module else []
            yield from ((node.level, prefix + alias.name) for alias in node.names)
