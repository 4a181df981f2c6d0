"""Mixed precision for a plain PyTorch loop: `torch.autocast`, and for fp16 a gradient scaler."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from batchfit._process.settings.base import KnownProgram, Unwritable
from batchfit._process.sources.python import PythonFile, last_line
from batchfit._process.sources.python_literals import name_of
from batchfit._process.sources.text import Edit
from batchfit_probe.loops.outline import Line, Stack
from batchfit_probe.numerics.precision import PRECISIONS

_SCOPES = (ast.For, ast.While, ast.FunctionDef)


class _MethodCall(NamedTuple):
    """A statement that is only `owner.method(...)`."""

    file: PythonFile
    block: list[ast.stmt]
    statement: ast.stmt
    owner: ast.expr
    # Where the dot before the method's name is.
    dot: int


def autocast_edits(program: KnownProgram, device: str, dtype: str) -> list[Edit]:
    """Encloses each forward pass up to its loss. Backward passes and updates stay outside."""
    precision = PRECISIONS[dtype]
    edits: list[Edit] = []
    sites = {stack[-1]: stack for stack in program.outline.backwards if stack}
    calls = {line: _method_call(program, line, "backward") for line in sites}
    if not calls:
        raise Unwritable("no call of backward() was seen in the project's own files")
    scaler = None
    if precision.scales_loss:
        scaler, edits = _scaler_edits(program, list(calls.values()), device)
    for line, call in calls.items():
        loss = None
        if found := _forward_pass(program, sites[line]):
            file, statements = found
            torch, imports = file.module_name("torch")
            opening = (
                f"{torch}.autocast({file.quoted(device)}, dtype={torch}.{precision.computes_in})"
            )
            edits += [*imports, file.insert_before(statements[0], f"with {opening}:", belongs=True)]
            edits += file.indent(statements[0].lineno, last_line(statements[-1]))
            if statements[-1] is call.statement:
                loss = file.free_name("loss", "step_loss")
        edits += _backward_edits(call, loss, scaler)
    if not any("autocast" in edit.text for edit in edits):
        raise Unwritable("no model is called in the loop or function that calls backward()")
    return edits


def _method_call(program: KnownProgram, line: Line, method: str) -> _MethodCall:
    file = program.files.python_file(line.file)
    for block, statement in file.statements_at(line.number)[-1:] if file else ():
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(owner, name) as function, [])) if name == method:
                assert file is not None
                dot = file.text.rindex(".", *file.span(function))
                if file.is_alone(statement) and not file.text[dot - 1].isspace():
                    return _MethodCall(file, block, statement, owner, dot)
    raise Unwritable(f"{_shown(program, line)} is more than a plain call of {method}()")


def _forward_pass(
    program: KnownProgram, backward: Stack
) -> tuple[PythonFile, list[ast.stmt]] | None:
    """The statements from the first call of a model to the loss, in the innermost function that
    has both. None for a further backward pass through the same graph."""
    for depth, line in reversed(list(enumerate(backward))):
        if not (file := program.files.python_file(line.file)):
            continue
        around = file.statements_at(line.number)
        scope = next((s for _, s in reversed(around) if isinstance(s, _SCOPES)), None)
        forwards, backwards, updates = (
            [n for n in _lines_beside(stacks, backward, depth) if scope and n > scope.lineno]
            for stacks in (
                program.outline.forwards,
                program.outline.backwards,
                program.outline.updates,
            )
        )
        previous = max((n for n in (*backwards, *updates) if n < around[-1][1].lineno), default=0)
        if own := [n for n in forwards if previous < n <= last_line(around[-1][1])]:
            return file, _statements(program, file, own, line, is_innermost=line is backward[-1])
    return None


def _lines_beside(stacks: list[Stack], other: Stack, depth: int) -> Iterator[int]:
    """Where each is in the function that `other` is in at this depth."""
    for stack in stacks:
        if (
            stack[:depth] == other[:depth]
            and stack[depth:]
            and stack[depth].file == other[depth].file
        ):
            yield stack[depth].number


def _statements(
    program: KnownProgram, file: PythonFile, forwards: list[int], line: Line, is_innermost: bool
) -> list[ast.stmt]:
    """They end with the backward pass itself where its statement also computes the loss."""
    starts, ends = file.statements_at(min(forwards)), file.statements_at(line.number)
    depth = next(
        (n for n, (a, b) in enumerate(zip(starts, ends, strict=False)) if a[1] is not b[1]),
        len(ends) - 1,
    )
    (block, first), (its_block, end) = starts[depth], ends[depth]
    is_own = is_innermost and end is ends[-1][1]
    computes_loss = is_own and sum(isinstance(node, ast.Call) for node in ast.walk(end)) > 1
    if block is not its_block or (max(forwards) >= end.lineno and not computes_loss):
        where = _shown(program, line)
        raise Unwritable(f"autocast cannot be put around the forward pass alone, at {where}")
    statements = block[block.index(first) : block.index(end) + computes_loss]
    needed = {node.id for node in ast.walk(ends[-1][1]) if isinstance(node, ast.Name)}
    while not (statements[-1].lineno <= max(forwards) or _binds(statements[-1], needed)):
        if statements[-1] is end:
            break
        statements.pop()
    if not all(map(file.is_alone, (statements[0], statements[-1]))):
        raise Unwritable(f"the lines before {_shown(program, line)} hold several statements")
    return statements


def _binds(statement: ast.stmt, names: set[str]) -> bool:
    targets = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
    return any(getattr(target, "id", None) in names for target in targets)


def _backward_edits(call: _MethodCall, loss: str | None, scaler: str | None) -> list[Edit]:
    """`loss` is a name for what the statement computes before it calls `backward`."""
    file, start = call.file, call.file.span(call.statement)[0]
    before, after = "", ""
    if loss:
        line = file.newline_at(start) + file.indent_of(call.statement.lineno)
        before, after = f"{loss} = ", line + (f"{scaler}.scale({loss})" if scaler else loss)
    elif scaler:
        is_bracketed = file.span(call.owner)[0] > start
        before, after = (f"{scaler}.scale", "") if is_bracketed else (f"{scaler}.scale(", ")")
    places = ((start, before), (call.dot, after))
    return [Edit(file.name, at, at, text) for at, text in places if text]


def _scaler_edits(
    program: KnownProgram, backwards: list[_MethodCall], device: str
) -> tuple[str, list[Edit]]:
    """The scaler's name, and all but the scaling of the losses."""
    lines = {stack[-1] for stack in program.outline.updates if stack}
    if len(lines) != 1 or len(program.outline.optimizers) != 1:
        raise Unwritable("its loss scaling is written only for a loop with one optimizer")
    step = _method_call(program, lines.pop(), "step")
    file, optimizer = step.file, step.file.source(step.owner)
    if any(call.file is not file for call in backwards):
        raise Unwritable("its loss scaling needs backward() and step() in one file")
    earlier = step.block[: step.block.index(step.statement)]
    after_backward = (s for s in earlier if s.lineno > backwards[-1].statement.lineno)
    readers = [statement for statement in after_backward if _gradient_reads(statement)]
    everywhere = sum(_gradient_reads(own.tree) for own in program.files.python)
    if sum(map(_gradient_reads, readers)) < everywhere:
        raise Unwritable("its loss scaling would change gradients that the program reads")
    name, (torch, imports) = file.free_name("scaler", "grad_scaler"), file.module_name("torch")
    first = min(call.statement.lineno for call in (*backwards, step))
    top = file.statements_at(first)[0][1]
    spacing = ["", ""] * isinstance(top, ast.FunctionDef | ast.ClassDef)
    return name, [
        *imports,
        file.insert_before(
            top, f"{name} = {torch}.amp.GradScaler({file.quoted(device)})", *spacing
        ),
        *(file.insert_before(reader, f"{name}.unscale_({optimizer})") for reader in readers[:1]),
        file.replace_node(step.statement, f"{name}.step({optimizer})"),
        file.insert_after(step.statement, f"{name}.update()"),
    ]


def _gradient_reads(code: ast.AST) -> int:
    return sum(
        (isinstance(node, ast.Attribute) and node.attr == "grad")
        or (isinstance(node, ast.Call) and "clip_grad" in name_of(node.func))
        for node in ast.walk(code)
    )


def _shown(program: KnownProgram, line: Line) -> str:
    file = program.files.python_file(line.file)
    return (
        f"{line.file}:{file.shown_line(file.line_starts[line.number - 1]) if file else line.number}"
    )
