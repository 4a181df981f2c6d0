"""Finds the calls in a project that build its loader, its optimizer and its trainer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from batchfit._process.settings.base import KnownProgram
from batchfit._process.settings.literals import Keyword
from batchfit._process.sources.python import PythonFile, keyword_of
from batchfit._process.sources.python_literals import name_of
from batchfit._process.sources.text import Value
from batchfit_probe.loops.outline import Stack

_TRAINING_ARGUMENTS = re.compile(
    r".*TrainingArguments|trl\..*Config|(SFT|DPO|GRPO|KTO|Reward)Config"
)
LIGHTNING = {"lightning", "pytorch_lightning", "lightning_fabric"}
LIGHTNING_TRAINER = r".*lightning.*\.(Trainer|Fabric)"
_LONGEST_CHAIN = 6


class Call(NamedTuple):
    """With the file that it stands in."""

    file: PythonFile
    node: ast.Call

    def argument(self, name: str, position: int | None = None) -> ast.expr | None:
        positional = self.node.args[position : position + 1] if position is not None else []
        return keyword_of(self.node, name) or next(iter(positional), None)

    def keyword(self, name: str, value: Value | None = None) -> Keyword:
        return Keyword(self.file, self.node, name, value)


def loader(program: KnownProgram) -> Call | None:
    """The one that feeds the steps. A library may have made another from it."""
    return _on_stacks(program, program.outline.loaders, r"(?i).*loader")


def optimizer(program: KnownProgram) -> Call | None:
    """None if there are several."""
    stacks = program.outline.optimizers
    return (
        _on_stacks(program, stacks, r"(.*\.)?optim(izers)?\.[A-Z]\w*") if not stacks[1:] else None
    )


def training_arguments(program: KnownProgram) -> Call | None:
    """Of transformers' `Trainer`."""
    is_used = "transformers" in program.outline.libraries
    return _in_use(program, _named(program, _TRAINING_ARGUMENTS)) if is_used else None


def lightning_trainer(program: KnownProgram) -> Call | None:
    is_used = LIGHTNING.intersection(program.outline.libraries)
    return _in_use(program, _named(program, LIGHTNING_TRAINER)) if is_used else None


def given_the_model(program: KnownProgram) -> Call | None:
    """transformers' `Trainer(...)`, or Lightning's `fit(...)`."""
    if LIGHTNING.intersection(program.outline.libraries):
        return _in_use(program, _named(program, r".*\.fit"))
    is_used = "transformers" in program.outline.libraries
    return _in_use(program, _named(program, r"[\w.]*Trainer")) if is_used else None


def accelerator(program: KnownProgram) -> Call | None:
    is_used = "accelerate" in program.outline.libraries
    return _in_use(program, _named(program, r"accelerate\.(.*\.)?Accelerator")) if is_used else None


def keras_method(program: KnownProgram, name: str) -> Call | None:
    return _in_use(program, keras_methods(program, name))


def keras_methods(program: KnownProgram, name: str) -> list[Call]:
    """Each `fit` or `compile` of a model. Those of other libraries have other arguments."""
    signs = {
        "fit": {"epochs", "batch_size", "validation_data", "validation_split"},
        "compile": {"loss", "optimizer"},
    }
    found = _named(program, rf".*\.{name}") if uses_keras(program) else []
    return [call for call in found if signs[name] & {own.arg for own in call.node.keywords}]


def uses_keras(program: KnownProgram) -> bool:
    names = program.script.used_names()
    return any(
        re.match(r"(tensorflow\.)?keras\.(?!datasets|utils|preprocessing)\w", n) for n in names
    )


def names_behind(program: KnownProgram, expression: ast.expr | None) -> set[str]:
    """The names and keys whose values may reach it, by assignments and keyword arguments."""
    given = [pair for file in program.files.python for pair in _assignments(file.tree)]
    names = _names_in(expression) if expression else set()
    for _ in range(_LONGEST_CHAIN):
        names |= {name for target, value in given if target in names for name in _names_in(value)}
    return names


def _on_stacks(program: KnownProgram, stacks: Iterable[Stack], callee: str) -> Call | None:
    """The innermost call of a class that is named so."""
    for line in (line for stack in stacks for line in reversed(stack)):
        file = program.files.python_file(line.file)
        for node in file.calls_at(line.number) if file else ():
            is_class = name_of(node.func)[:1].isupper()
            if file and is_class and re.fullmatch(callee, file.callee(node)):
                return Call(file, node)
    return None


def _named(program: KnownProgram, callee: str | re.Pattern[str]) -> list[Call]:
    files = program.files.python
    return [Call(f, c) for f in files for c in f.calls if re.fullmatch(callee, f.callee(c))]


def _in_use(program: KnownProgram, calls: list[Call]) -> Call | None:
    """The only one, or else the last before the line that trains."""
    for line in (line for stack in program.outline.backwards[:1] for line in reversed(stack)):
        before = [c for c in calls if c.file.name == line.file and c.node.lineno <= line.number]
        if before:
            return before[-1]
    return calls[0] if len(calls) == 1 else None


def _names_in(expression: ast.expr) -> set[str]:
    """Of `args.size` only `size`, and of a call only its arguments."""
    if name := name_of(expression):
        return {name}
    if isinstance(expression, ast.Constant):
        return {expression.value} if isinstance(expression.value, str) else set()
    if isinstance(expression, ast.Call) and name_of(expression.func) == "len":
        return set()
    parts = (
        expression.args if isinstance(expression, ast.Call) else ast.iter_child_nodes(expression)
    )
    return {name for part in parts if isinstance(part, ast.expr) for name in _names_in(part)}


def _assignments(tree: ast.Module) -> Iterator[tuple[str, ast.expr]]:
    nodes = list(ast.walk(tree))
    functions = {n.name: n.args.args for n in nodes if isinstance(n, ast.FunctionDef)}
    for node in nodes:
        match node:
            case ast.Assign([target, *_], value) | ast.AnnAssign(target, _, ast.expr() as value):
                yield name_of(target), value
            case ast.keyword(str(name), value):
                yield name, value
            case ast.Call(ast.Name(name), values) if name in functions:
                yield from zip((own.arg for own in functions[name]), values, strict=False)
