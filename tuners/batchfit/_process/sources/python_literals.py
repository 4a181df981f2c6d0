"""The literals in Python code, each with the names that say what it is for."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

from batchfit._process.sources.text import Value, number_in

# A value keeps its name within these.
_TRANSPARENT = {"int", "float", "min", "max", "round", "field", "Field", "Option", "dict"}
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Mult: operator.mul,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_LARGEST_OPERAND = 4096
_Path = tuple[str, ...]


def literals(node: ast.AST, path: _Path = ()) -> Iterator[tuple[ast.expr, Value, str]]:
    """`2**7` is one literal. The path of a number in a formula, as in `4 * n`, ends in *."""
    if isinstance(node, ast.expr) and (value := _constant(node)) is not None:
        yield node, value, ".".join(filter(None, path))
    else:
        for part, own in _parts(node, path):
            yield from literals(part, own)


def name_of(node: ast.AST) -> str:
    """The last word of `a.b`, `a["b"]` or `b`."""
    match node:
        case ast.Name(name) | ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
            return name
    return ""


def _constant(node: ast.expr) -> Value | None:
    match node:
        case ast.Constant(str(word)) if re.fullmatch(r"[\w.-]{1,24}", word):
            return word if (number := number_in(word)) is None else number
        case ast.Constant(int() | float() as number):
            return number
        case ast.BinOp(ast.Constant(int(left)), kind, ast.Constant(int(right))):
            is_small = type(kind) in _OPERATORS and max(left, right) <= _LARGEST_OPERAND
            value = _OPERATORS[type(kind)](left, right) if is_small else None
            return value if value and value < 2**53 else None
    return None


def _parts(node: ast.AST, path: _Path) -> Iterator[tuple[ast.AST, _Path]]:
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            yield from ((v, (*path, name_of(t))) for t, v in zip(targets, values, strict=True))
        case (
            ast.Assign([target, *_], value)
            | ast.AnnAssign(target, _, ast.expr() as value)
            | ast.NamedExpr(target, value)
        ):
            names = target.elts if isinstance(target, ast.Tuple) else [target]
            yield value, (*path, "_".join(map(name_of, names)))
        case ast.Dict(keys, values):
            yield from ((v, (*path, _text(k) or "")) for k, v in zip(keys, values, strict=True))
        case ast.Call():
            yield from _arguments(node, path)
        case ast.arguments():
            positional = zip(
                [*node.posonlyargs, *node.args][::-1], node.defaults[::-1], strict=False
            )
            pairs = (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            yield from ((default, (own.arg,)) for own, default in pairs if default)
        case ast.For(ast.Name(name), loop):
            counted = "epochs" if re.search("epoch|^ep?$", name, re.IGNORECASE) else "steps"
            ends = (_end_of(call) for call in ast.walk(loop) if isinstance(call, ast.Call))
            end = next(filter(None, ends), None)
            yield (end, (counted,)) if end else (loop, ())
            yield from ((statement, ()) for statement in (*node.body, *node.orelse))
        case ast.IfExp() | ast.BoolOp() | ast.ClassDef():
            inner = (node.name,) if isinstance(node, ast.ClassDef) else path
            test = getattr(node, "test", None)
            yield from (
                (part, () if part is test else inner) for part in ast.iter_child_nodes(node)
            )
        case ast.BinOp() | ast.List() | ast.Tuple():
            yield from ((part, (*path, "*")) for part in ast.iter_child_nodes(node))
        case ast.JoinedStr():
            return
        case _:
            yield from ((part, ()) for part in ast.iter_child_nodes(node))


def _arguments(call: ast.Call, path: _Path) -> Iterator[tuple[ast.AST, _Path]]:
    """In `get("size", 32)` and `add_argument("--size", default=32)`, a string names the value."""
    # In a chain such as `data.shuffle(99).batch(32)`, each call keeps the name on the left.
    yield getattr(call.func, "value", call.func), path
    callee = name_of(call.func)
    words = [word.lstrip("-") for word in map(_text, call.args) if word]
    key = max(words, key=len) if words and callee.startswith("add_") else next(iter(words), None)
    own = path if callee in _TRANSPARENT else (*path, callee)
    is_named = False
    for argument in call.args:
        yield argument, (*own, key) if key and is_named else own
        is_named |= bool(_text(argument))
    for keyword in call.keywords:
        name = key if keyword.arg in ("default", "value") else keyword.arg
        yield keyword.value, (*own, name or "")


def _end_of(call: ast.Call) -> ast.expr | None:
    is_range = name_of(call.func) in ("range", "trange") and 1 <= len(call.args) <= 2
    return call.args[-1] if is_range else None


def _text(node: Any) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
