"""The places that may hold a setting, the likeliest first. `script_proofs` tries them."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Sequence

from batchfit._process.settings import calls
from batchfit._process.settings.base import AS_IS, Invocation, KnownProgram, Setting
from batchfit._process.settings.flags import hydra_argument, on_command_line
from batchfit._process.settings.literals import Literal, in_files, literals_at
from batchfit._process.sources.text import Value
from batchfit_probe.protocol.messages import refusal
from batchfit_probe.scripts import flags as by_name
from batchfit_probe.scripts.messages import FirstSteps

# A parser that is given an empty list reads no flags, and its defaults are all that counts.
_IGNORES_FLAGS = re.compile(r"""parse_(known_)?args\(\s*(args\s*=\s*)?(\[\s*\]|""|'')""")
_KERAS_OPTIMIZERS = {"adam": "Adam", "adamw": "AdamW", "sgd": "SGD", "rmsprop": "RMSprop"}


def places(program: KnownProgram) -> list[Setting]:
    """Every value of the program, those on the command line first."""
    literals = list(in_files(program))
    texts = (file.text for file in program.files.python)
    if program.flags and not any(map(_IGNORES_FLAGS.search, texts)):
        literals = [own for own in literals if "add_argument." not in own.meaning]
    return [*on_command_line(program), *literals]


def named_by(reference: str, name: str, program: KnownProgram) -> list[Setting]:
    """What an entry of `model.settings` stands for. A flag is unknown until the script starts."""
    file, colon, part = reference.rpartition(":")
    found: Sequence[Setting]
    if reference == AS_IS:
        return []
    if not colon:
        found = [own for own in on_command_line(program) if own.where == reference]
        cause = "the script has no such flag; write FILE:KEY, FILE:NAME or FILE:LINE"
    else:
        try:
            source = program.files.read(file.strip())
        except ValueError as error:
            raise refusal("no_flag", f"`model.settings.{name}` names {file}, but {error}") from None
        found = literals_at(source, part.strip())
        numbers = (Literal(source, own) for own in source.scalars if own.path)
        likely = [own.reference for own in numbers if not isinstance(own.value, str)][:8]
        cause = f"no value is written there. The file has {', '.join(likely) or 'none'}"
    if not found:
        raise refusal("no_flag", f"`model.settings.{name}` is {reference}, but {cause}")
    return list(found)


def for_size(program: KnownProgram, first: FirstSteps | None) -> list[list[Setting]]:
    """In groups of equal likelihood. `first` is None where the user's own size did not run."""
    counts = [own for own in places(program) if own.takes_integer]
    named = by_name.batch_like(
        own for own in counts if not by_name.is_for_others(own, program.trains)
    )
    if first is None:
        return _grouped(by_name.batch_candidates(counts, program.trains), named)
    size, passed = first.batch_size, _passed_size(program)
    # Without a loader, any axis may be the batch.
    seen = {size} if first.lengths[0] else {*first.lengths[1:]}
    behind = calls.names_behind(program, passed and passed[1])
    reaching = [own for own in counts if reaches(own, behind, passed)]
    likely = [own for own in counts if own in named or own in reaching]
    equal = [own for own in likely if own.value in seen]
    unnamed = (own for own in counts if own.value == size > 1 and not by_name.names_no_batch(own))
    return _grouped(
        # A second loader may feed the same steps.
        [own for own in equal if own in reaching or own.is_argument or "Loader." in own.meaning],
        equal,
        [own for own in likely if own.value is None or int(own.value) > 1],
        list(_unwritten_sizes(program, size)),
        sorted(unnamed, key=lambda own: not own.meaning),
    )


def size_at_its_use(program: KnownProgram, size: int) -> Setting | None:
    """For a constant that also sets something else: the argument that it is passed as."""
    call, argument = _passed_size(program) or (None, None)
    is_keyword = call and call.argument("batch_size") is argument
    return call.keyword("batch_size", size) if call and is_keyword else None


def for_rate(program: KnownProgram, rates: Sequence[float]) -> list[Setting]:
    """By their names, and by the `rates` that the optimizers were seen to have."""
    found = places(program)
    numbers = [own for own in found if type(own.value) is float]
    equal = (
        own
        for own in numbers
        if any(math.isclose(float(own.value or 0), r, rel_tol=1e-6) for r in rates)
    )
    return list(dict.fromkeys([*by_name.rate_candidates(found), *equal]))


def unwritten_rate(program: KnownProgram, rate: float) -> Setting | None:
    """For a program that leaves it to its optimizer's default."""
    if (call := calls.training_arguments(program)) and not call.argument("learning_rate"):
        return call.keyword("learning_rate", rate)
    if (call := calls.optimizer(program)) and not call.argument("lr", 1):
        return call.keyword("lr", rate)
    call = calls.keras_method(program, "compile")
    match call and call.argument("optimizer", 0):
        case ast.Constant(str(name)) as node if call and name.lower() in _KERAS_OPTIMIZERS:
            return _NamedOptimizer(call, node, _KERAS_OPTIMIZERS[name.lower()], rate)
        case ast.Call(args=[], keywords=[]) as node if call:
            return calls.Call(call.file, node).keyword("learning_rate", rate)
    return None


def for_accumulation(program: KnownProgram) -> list[Setting]:
    return [own for own in by_name.accumulation_candidates(places(program)) if own.value]


def unwritten_accumulation(program: KnownProgram) -> Setting | None:
    for call, name in (
        (calls.training_arguments(program), "gradient_accumulation_steps"),
        (calls.lightning_trainer(program), "accumulate_grad_batches"),
    ):
        if call and not call.argument(name):
            return call.keyword(name, 1)
    return hydra_argument(program, calls.LIGHTNING_TRAINER, "accumulate_grad_batches", 1)


class _NamedOptimizer(Setting):
    """Keras's `optimizer="adam"`, which has to become an object to take a rate."""

    def __init__(self, call: calls.Call, node: ast.expr, kind: str, rate: float) -> None:
        self._call, self._node, self._kind, self.value = call, node, kind, rate

    @property
    def where(self) -> str:
        return self._call.keyword("optimizer").where

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        file = self._call.file
        keras, imports = file.module_name("keras", "tensorflow.keras")
        text = f"{keras}.optimizers.{self._kind}(learning_rate={file.spelled(value)})"
        return invocation.with_edits([*imports, file.replace_node(self._node, text)])


def _passed_size(program: KnownProgram) -> tuple[calls.Call, ast.expr] | None:
    """The call that gets the size of the steps' batches, and the argument."""
    for call, name, position in _size_arguments(program):
        if argument := call.argument(name, position):
            return call, argument
    return None


def _size_arguments(program: KnownProgram) -> Iterator[tuple[calls.Call, str, int | None]]:
    for call, name, position in (
        (calls.loader(program), "batch_size", 1),
        (calls.training_arguments(program), "per_device_train_batch_size", None),
        (calls.keras_method(program, "fit"), "batch_size", 2),
    ):
        if call:
            yield call, name, position


def _unwritten_sizes(program: KnownProgram, size: int) -> Iterator[Setting]:
    for call, name, position in _size_arguments(program):
        if not call.argument(name, position) and not call.argument("batch_sampler"):
            yield call.keyword(name, size)


def reaches(place: Setting, names: set[str], passed: tuple[calls.Call, ast.expr] | None) -> bool:
    """Whether its value may flow into the argument. A keyword of another call does not."""
    if passed and isinstance(place, Literal) and place.file is passed[0].file:
        start, end = passed[0].file.span(passed[1])
        if start <= place.scalar.start < end:
            return True
    *above, last = place.meaning.removesuffix(".*").replace("-", "_").lstrip("_").split(".")
    return last in names and not any(word.endswith("Loader") for word in above)


def precedence(place: Setting) -> int:
    """The command line overrides a settings file, and that the code."""
    return 0 if place.is_argument else 1 + (isinstance(place, Literal) and place.is_code)


def _grouped(*groups: list[Setting]) -> list[list[Setting]]:
    """Each place only in its first group."""
    seen: set[Setting] = set()
    found = []
    for group in groups:
        found.append([place for place in group if place not in seen])
        seen.update(group)
    return list(filter(None, found))
