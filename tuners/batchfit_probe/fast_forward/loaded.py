"""Rewrites a user's functions that came as live objects, and were never imported here."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType

from batchfit_probe.fast_forward.rewriting import replace_code


def rewrite_loaded(
    functions: Iterable[FunctionType],
    sources: Mapping[str, str],
    rewrite: Callable[[ast.Module, str], ast.Module],
) -> None:
    """`sources` are their files' texts. The rest of those files has run in the user's process."""
    functions = list(functions)
    for file, source in sources.items():
        own = [function for function in functions if function.__code__.co_filename == file]
        starts = {(f.__code__.co_name, f.__code__.co_firstlineno) for f in own}
        try:
            tree = ast.parse(source)
            found = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
            nodes: list[ast.stmt] = [node for node in found if _start(node) in starts]
            rewrite(ast.Module(nodes, []), Path(file).name)
            replace_code(own, compile(tree, file, "exec", dont_inherit=True))
        except SyntaxError:  # a notebook's cell need not be plain Python
            continue


def _start(node: ast.FunctionDef) -> tuple[str, int]:
    return node.name, (node.decorator_list[0] if node.decorator_list else node).lineno
