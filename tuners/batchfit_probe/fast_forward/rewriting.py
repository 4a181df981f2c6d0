"""Rewrites a program's loops, counters and conditions so that they report to a `FastForward`.

    for batch in data:          with HOOKS.loop(site):
        step += 1                   for batch in HOOKS.over(data):
        if step % n == 0:               step += HOOKS.increment(site, None, step, 1)
            ...                         if HOOKS.every(site, "Eq", step, n, 0):

Every hook gives the plain result unless it is skipping steps. Line numbers stay as they were.
"""

from __future__ import annotations

import ast
import copy
import gc
import inspect
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

# The name under which rewritten code finds the hooks, among the built-ins.
HOOKS = "__batchfit_fast_forward__"

# These run inside a step or a loader, where a compiler may trace them.
_INSIDE_A_STEP = re.compile(r"forward|call|__call__|__getitem__|__len__|.*collate.*")
_TRACERS = re.compile(r"jit|compile|script|function|vectorize")
_JOINS_OUTPUTS = re.compile(r"\bcat\(|concat|stack\(")
_COMPARISONS = (ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In)


class Site(NamedTuple):
    """One place in the code. Rewritten code names it by its index."""

    # Empty in a library.
    where: str
    # Whether its file joins tensors, which copies them once more.
    joins_outputs: bool
    # The same in every process, whatever the order of its imports.
    place: str


class Rewriter(ast.NodeTransformer):
    """Leaves generators alone: their loops are suspended, so they do not nest with the others.
    A library's that only delegates, as Ignite's engine does, runs through without a pause."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        # The statements that may make frozen weights trainable.
        self.unfreezing: set[int] = set()
        self._file, self._library, self._joins = "", "", False

    def rewrite(self, tree: ast.Module, shown_as: str) -> ast.Module:
        """`shown_as` is the file's name for messages, or empty for a library's."""
        calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
        names = (getattr(func, "attr", None) or getattr(func, "id", "") for func in calls)
        self._file, self._joins = shown_as, any(_JOINS_OUTPUTS.search(f"{n}(") for n in names)
        return ast.fix_missing_locations(self.visit(tree))  # type: ignore[no-any-return]

    def rewrite_library(self, module: ModuleType) -> None:
        """For one that is already imported: its functions get new code."""
        file = inspect.getsourcefile(module) or ""
        self._library = module.__name__
        tree = self.rewrite(ast.parse(inspect.getsource(module)), "")
        replace_code(_functions_in(module), compile(tree, file, "exec", dont_inherit=True))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        is_traced = any(_TRACERS.search(ast.unparse(each)) for each in node.decorator_list)
        pauses = (ast.Yield, ast.YieldFrom) if self._file else ast.Yield
        yields = any(isinstance(part, pauses) for part in _own_nodes(node))
        if is_traced or yields or _INSIDE_A_STEP.fullmatch(node.name):
            return node
        return self.generic_visit(node)

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        node.iter = _hook("over", node.iter)
        return self._as_loop(node)

    def visit_While(self, node: ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = ast.BoolOp(ast.And(), [ast.copy_location(_hook("again"), node), node.test])
        return self._as_loop(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        self.generic_visit(node)
        first = node.generators[0]
        if self._file and any(isinstance(part, ast.Call) for part in ast.walk(node.elt)):
            first.iter = _hook("comprehension", self._site(node), first.iter)
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        node.test = _spelled_out(node.test)
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            node.operand = _spelled_out(node.operand)
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        left, (right, *more), operator = node.left, node.comparators, node.ops[0]
        if more or not isinstance(operator, _COMPARISONS) or _is_text(left) or _is_text(right):
            return node
        known = self._site(node), ast.Constant(type(operator).__name__)
        if _is_remainder(left) and isinstance(operator, ast.Eq | ast.NotEq):
            assert isinstance(left, ast.BinOp)
            return ast.copy_location(_hook("every", *known, left.left, left.right, right), node)
        return ast.copy_location(_hook("compare", *known, left, right), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "enumerate":
            node.func = ast.copy_location(_hook("enumerator", node.func), node.func)
        name = getattr(node.func, "attr", "")
        if name in ("requires_grad_", "unfreeze"):
            node.func.value = self._unfreezing(node.func.value, node.args)  # type: ignore[attr-defined]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add):
            node.value = self._increment(node.target, node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        target, value = node.targets[0], node.value
        if getattr(target, "attr", "") in ("requires_grad", "trainable"):
            node.value = self._unfreezing(value, [value])
        elif isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._note_sum(*pair)
        else:
            self._note_sum(target, value)
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        self.generic_visit(node)
        self._note_sum(node.target, node.value)
        return node

    def _note_sum(self, target: ast.expr, value: ast.expr) -> None:
        """`step = step + 1`."""
        is_sum = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add)
        if is_sum and ast.unparse(value.left) == ast.unparse(target):  # type: ignore[attr-defined]
            value.right = self._increment(target, value.right)  # type: ignore[attr-defined]

    def _increment(self, target: ast.expr, amount: ast.expr) -> ast.expr:
        if not _is_variable(target) or _is_text(amount):
            return amount
        current = copy.deepcopy(target)
        current.ctx = ast.Load()  # type: ignore[attr-defined]
        # One line may count for many objects.
        owner = getattr(current, "value", ast.Constant(None))
        call = _hook("increment", self._site(amount), owner, current, amount)
        return ast.copy_location(call, amount)

    def _unfreezing(self, node: ast.expr, flags: list[ast.expr]) -> ast.expr:
        if not self._file or any(getattr(flag, "value", None) is False for flag in flags):
            return node
        self.unfreezing.add(len(self.sites))
        return ast.copy_location(_hook("unfreezes", self._site(node), node), node)

    def _as_loop(self, node: ast.For | ast.While) -> ast.AST:
        scope = ast.withitem(ast.copy_location(_hook("loop", self._site(node)), node))
        return ast.copy_location(ast.With([scope], [node]), node)

    def _site(self, node: ast.expr | ast.stmt) -> ast.Constant:
        place = f"{self._file or self._library}:{node.lineno}"
        self.sites.append(Site(self._file and place, self._joins, f"{place}:{node.col_offset}"))
        return ast.Constant(len(self.sites) - 1)


def replace_code(functions: Iterable[FunctionType], compiled: CodeType) -> None:
    """Those of the functions that were defined in this file get their code from it."""
    codes = {(code.co_name, code.co_firstlineno): code for code in _codes_in(compiled)}
    for function in functions:
        old = function.__code__
        new = codes.get((old.co_name, old.co_firstlineno))
        if new and (new.co_filename, new.co_freevars) == (old.co_filename, old.co_freevars):
            function.__code__ = new


def _hook(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), [*arguments], [])


def _spelled_out(test: ast.expr) -> ast.expr:
    """`if step % n` tests `step % n != 0`."""
    if not _is_remainder(test):
        return test
    return ast.copy_location(ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), test)


def _is_remainder(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and not _is_text(node.left)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str | bytes)


def _is_variable(node: ast.expr) -> bool:
    """Whether it can be read twice to no effect."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant) and _is_variable(node.value)
    return _is_variable(node.value) if isinstance(node, ast.Attribute) else type(node) is ast.Name


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef | ast.Lambda):
            yield child
            yield from _own_nodes(child)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _functions_in(module: ModuleType) -> Iterator[FunctionType]:
    """Also methods, properties, and those that a decorator holds."""
    waiting: list[Any] = list(vars(module).values())
    seen: set[int] = set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        if type(value) is FunctionType:
            yield value
            waiting += (held for cell in value.__closure__ or () for held in gc.get_referents(cell))
        elif type(value) is property:
            waiting.append(value.fget)
        elif type(value) in (staticmethod, classmethod):
            waiting.append(value.__func__)
        elif issubclass(type(value), type) and value.__module__ == module.__name__:
            waiting += vars(value).values()
