"""Code that a report holds. A published report is a stranger's text, and a snippet is pasted."""

from __future__ import annotations

import ast
import keyword
import re

from batchfit._records.environment import Step

_NAMES = {"batch", "output", "model", "F", "criterion", "loss_fn", "len"}
_FUNCTIONS = re.compile(r"criterion|loss_fn|len|F\.(\w+_loss|\w*cross_entropy\w*)")
_METHODS = {
    *("mean", "sum", "square", "float", "long", "to", "values", "flatten", "squeeze", "unsqueeze"),
    *("view", "view_as", "reshape", "reshape_as", "movedim", "transpose", "expand", "expand_as"),
    *("repeat", "repeat_interleave"),
}
_NODES = (ast.Subscript, ast.Slice, ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Starred)
_OPERATIONS = (ast.Load, ast.BinOp, ast.UnaryOp, ast.Add, ast.Mult, ast.Div, ast.USub)


def model_call(step: Step) -> str | None:
    """`model(...)` as it was called; None if that was not recorded, or is not safe to paste."""
    parts = [(None, argument) for argument in step.arguments] + [*step.keywords.items()]
    written = []
    for name, code in parts:
        if (value := expression(code)) is None:
            return None
        if name is None:
            written.append(value)
        elif name.isidentifier() and not keyword.iskeyword(name):
            written.append(f"{name}={value}")
        else:
            written.append(f"**{{{name!r}: {value}}}")
    return f"model({', '.join(written)})" if written else None


def expression(code: str | None) -> str | None:
    """The code, if all it can do is take parts of a batch and compute a loss from them."""
    try:
        tree = ast.parse(code or "", mode="eval").body
        return ast.unparse(tree) if all(map(_is_safe, ast.walk(tree))) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _is_safe(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _NAMES
    if isinstance(node, ast.Attribute):
        return not node.attr.startswith("_")
    if isinstance(node, ast.Call):
        is_method = isinstance(node.func, ast.Attribute) and node.func.attr in _METHODS
        return is_method or bool(_FUNCTIONS.fullmatch(ast.unparse(node.func)))
    return isinstance(node, (*_NODES, *_OPERATIONS, ast.keyword))
