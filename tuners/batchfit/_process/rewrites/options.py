"""Switches an option on in a program that has no placeholder for it."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from batchfit._process.settings import calls
from batchfit._process.settings.base import Invocation, KnownProgram, Setting, Unwritable
from batchfit._process.settings.finding import places, precedence, reaches
from batchfit._process.settings.flags import hydra_argument
from batchfit._process.sources.python_literals import name_of
from batchfit._process.sources.text import Value
from batchfit_probe.options.base import Loader
from batchfit_probe.scripts.flags import is_for_others, own_name

# How programs name a switch of their own.
_SWITCHES = {
    "compile": r"(use_|torch_|jit_)?compile(_model)?",
    "channels_last": r"(use_)?channels_last",
    "fused_optimizer": r"(use_)?fused(_optimizer|_adamw?)?",
    "checkpointing": r"(use_)?(grad(ient)?|activation)_checkpoint(ing)?",
}
_HAVE_FUSED = ("Adam", "AdamW", "SGD", "Adagrad")


def loader_setting(name: str, program: KnownProgram, loader: Loader) -> Setting:
    """The flag or constant that reaches the loader's argument, or else that argument itself."""
    keyword, own = "num_workers" if name == "workers" else name, getattr(loader, name)
    if not (call := calls.loader(program)):
        keyword, call = f"dataloader_{keyword}", calls.training_arguments(program)
    argument = call.argument(keyword) if call else None
    # `**options` may bring it from a flag.
    if call and not argument and all(given.arg for given in call.node.keywords):
        return call.keyword(keyword, own)
    equal = [p for p in places(program) if p.value == own and type(p.value) is type(own)]
    if call and argument:
        behind = calls.names_behind(program, argument)
        found = [place for place in equal if reaches(place, behind, (call, argument))]
    else:
        found = [place for place in equal if own_name(place).endswith(name)]
        found = [place for place in found if not is_for_others(place, program.trains)]
        found = [place for place in found if place.is_argument or not call]
    best = [place for place in found if precedence(place) == min(map(precedence, found))]
    if len(best) == 1:
        return best[0]
    if not call:
        raise Unwritable("neither a call that makes the loader nor a setting for it was found")
    return call.keyword(keyword, own)


def option_setting(name: str, program: KnownProgram) -> Setting:
    """A switch that the program has, or else new code."""
    off = (place for place in sorted(places(program), key=precedence) if place.value is False)
    own = (place for place in off if re.fullmatch(_SWITCHES.get(name, ""), own_name(place)))
    # transformers' own switch for compiling also turns TF32 on.
    if name in _SWITCHES and (
        found := next((p for p in own if own_name(p) != "torch_compile"), None)
    ):
        return found
    if name not in _WRITERS:
        raise Unwritable(f"the script has no switch for it; add one, and pass it as {{{name}}}")
    if name != "compile" and calls.uses_keras(program):
        raise Unwritable("it is written only for PyTorch, and the script uses Keras")
    return _WRITERS[name](program)


class _ModelLine(Setting):
    """A line that changes the model in place, so that its checkpoints keep their keys."""

    def __init__(self, program: KnownProgram, method: str) -> None:
        """`method` may name `{torch}`."""
        self._call, self._model = _model_in_use(program)
        self._method = method
        self._statement = self._call.file.statements_at(self._call.node.lineno)[-1][1]
        if not self._call.file.is_alone(self._statement):
            raise Unwritable(f"{self.where} holds several statements")

    @property
    def where(self) -> str:
        return self._call.keyword("").where

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        file = self._call.file
        torch, imports = file.module_name("torch") if "{torch}" in self._method else ("", [])
        line = f"{file.source(self._model)}.{self._method.format(torch=torch)}"
        return invocation.with_edits([*imports, file.insert_before(self._statement, line)])


class _CompiledModule(_ModelLine):
    """Lightning calls `training_step` and not the module, and unwraps a compiled one itself."""

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        file = self._call.file
        torch, imports = file.module_name("torch")
        text = f"{torch}.compile({file.source(self._model)})"
        return invocation.with_edits([*imports, file.replace_node(self._model, text)])


def _model_in_use(program: KnownProgram) -> tuple[calls.Call, ast.expr]:
    """Where the model is handed to its trainer or its optimizer, and what it is called there."""
    if call := calls.given_the_model(program):
        if isinstance(model := call.argument("model", 0), ast.Name | ast.Attribute):
            return call, model
    elif len(program.outline.optimizers) == 1:
        for line in reversed(program.outline.optimizers[0]):
            file = program.files.python_file(line.file)
            if file and (nodes := file.calls_at(line.number)):
                making = calls.Call(file, nodes[0])
                if len(models := _models_in(program, making)) == 1:
                    return making, models[0]
    raise Unwritable("the line that hands the model to its optimizer or trainer was not found")


def _models_in(program: KnownProgram, call: calls.Call) -> list[ast.expr]:
    """Those whose weights a call gets, also by way of a variable, or that make their optimizer."""
    match call.node.func:
        case ast.Attribute(ast.Name(name) as owner, "configure_optimizers") if name != "self":
            return [owner]
    block, statement = call.file.statements_at(call.node.lineno)[-1]
    used = {node.id for node in ast.walk(call.node) if isinstance(node, ast.Name)}
    earlier = (own for own in block[: block.index(statement)] if isinstance(own, ast.Assign))
    variables = {name_of(own.targets[0]): own.value for own in earlier}
    parts = [call.node, *(value for name, value in variables.items() if name in used)]
    owners = (
        _whole_model(program, node.value)
        for part in parts
        for node in ast.walk(part)
        if isinstance(node, ast.Attribute) and node.attr in ("parameters", "named_parameters")
    )
    named = {ast.unparse(own): own for own in owners if isinstance(own, ast.Name | ast.Attribute)}
    return [] if "self" in named else list(named.values())


def _whole_model(program: KnownProgram, part: ast.expr) -> ast.expr:
    """`model` for `model.head`, where only the head is trained but the steps call the model."""
    lines = (stack[-1] for stack in program.outline.forwards if stack)
    files = ((program.files.python_file(line.file), line.number) for line in lines)
    called = {ast.unparse(c.func) for file, number in files if file for c in file.calls_at(number)}
    above = (node for node in ast.walk(part) if isinstance(node, ast.Name | ast.Attribute))
    return next((node for node in above if ast.unparse(node) in called - {"self"}), part)


def _compiling(program: KnownProgram) -> Setting:
    if call := calls.keras_method(program, "compile"):
        return call.keyword("jit_compile")
    is_lightning = calls.LIGHTNING.intersection(program.outline.libraries)
    return (_CompiledModule if is_lightning else _ModelLine)(program, "compile()")


def _fusing(program: KnownProgram) -> Setting:
    call = calls.optimizer(program)
    target = rf"torch\.optim\.({'|'.join(_HAVE_FUSED)})"
    if not call and (key := hydra_argument(program, target, "fused")):
        return key
    if not call or name_of(call.node.func) not in _HAVE_FUSED:
        raise Unwritable(f"no single call of {', '.join(_HAVE_FUSED)} makes its optimizer")
    return call.keyword("fused")


_WRITERS: dict[str, Callable[[KnownProgram], Setting]] = {
    "compile": _compiling,
    "channels_last": lambda program: _ModelLine(program, "to(memory_format={torch}.channels_last)"),
    "fused_optimizer": _fusing,
}
