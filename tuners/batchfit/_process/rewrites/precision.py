"""Gives a training mixed precision: through a setting of its own, an argument of its trainer, or
new lines."""

from __future__ import annotations

import ast
import re

from batchfit._process.rewrites.autocast import autocast_edits
from batchfit._process.settings import arguments, calls
from batchfit._process.settings.base import Invocation, KnownProgram, Setting, Unwritable
from batchfit._process.settings.finding import places, precedence
from batchfit._process.settings.flags import FlagSetting, hydra_argument
from batchfit._process.sources.text import Edit, Value
from batchfit_probe.numerics.precision import PRECISIONS
from batchfit_probe.scripts.flags import own_name
from batchfit_probe.scripts.messages import Flag

MIXED = ("bf16", "fp16")
_LIGHTNING_WORDS = {"bf16": "bf16-mixed", "fp16": "16-mixed"}
_LIBRARIES = {"transformers", "accelerate", *calls.LIGHTNING}
_CHOOSES_ITSELF = re.compile(r"autocast|mixed_precision|set_dtype_policy|GradScaler")


class MixedPrecision(Setting):
    """For a program that runs in full precision. `named` are the places that the user has named."""

    def __init__(self, program: KnownProgram, device: str, named: list[Setting]) -> None:
        self._program, self._device = program, "cuda" if device == "rocm" else device
        self._named = named
        self._where = program.script.file.name if program.script.file else ""

    @property
    def where(self) -> str:
        """Of the latest change."""
        return self._where

    def change(self, invocation: Invocation, value: Value) -> Invocation:
        dtype = str(value)
        if dtype not in MIXED:
            raise Unwritable(f"only {' and '.join(MIXED)} can be written; give it a {{dtype}} flag")
        if changes := self._own_settings(dtype) or self._arguments(dtype):
            self._where = changes[0][0].where
            for setting, word in (*changes, *self._other_switched_off(dtype)):
                invocation = setting.change(invocation, word)
            return invocation
        edits = self._new_lines(dtype)
        opening = next(e for e in edits if "autocast" in e.text or "policy" in e.text)
        self._where = (
            f"{opening.file}:{self._program.files.read(opening.file).shown_line(opening.start)}"
        )
        return invocation.with_edits(edits)

    def _own_settings(self, dtype: str) -> list[tuple[Setting, Value]]:
        program = self._program
        is_library = _LIBRARIES.intersection(program.outline.libraries)
        if not (self._named or is_library or self._chooses_itself()):
            return []
        found = self._named or sorted(places(program), key=precedence)

        def first(pattern: str, is_switch: bool) -> list[Setting]:
            own = (p for p in found if self._named or re.fullmatch(pattern, own_name(p)))
            return [place for place in own if _is_off(place) == is_switch and _is_open(place)][:1]

        if switches := first(rf"(use_)?{dtype}", True):
            return [(switches[0], True), *self._on_the_cpu(found, dtype)]
        switches = first(r"(use_|enable_)?(amp|autocast|mixed_precision)", True)
        words = first(r"(mixed_)?precision|(amp|autocast|compute)_dtype", False)
        # Elsewhere in code, `dtype=` is that of some array.
        words = words or [
            w for w in first("dtype", False) if "." not in w.meaning and not is_library
        ]
        return [*((w, self._spelled(w, dtype)) for w in words), *((s, True) for s in switches)]

    def _other_switched_off(self, dtype: str) -> list[tuple[Setting, Value]]:
        """`fp16=True` may have no effect on this device, and still rules out `bf16=True`."""
        other = rf"(use_)?{MIXED[1 - MIXED.index(dtype)]}"
        on = (p for p in places(self._program) if p.value is True)
        found = [place for place in on if re.fullmatch(other, own_name(place))]
        for place in found:
            if isinstance(place, FlagSetting) and place.flag.is_switch:
                raise Unwritable(f"{place.where} asks for another precision; leave it out")
        return [(place, False) for place in found]

    def _on_the_cpu(self, found: list[Setting], dtype: str) -> list[tuple[Setting, Value]]:
        """transformers takes bf16 without a GPU only with `use_cpu`."""
        if self._device != "cpu" or dtype != "bf16":
            return []
        if flag := next((p for p in found if own_name(p) == "use_cpu"), None):
            return [] if flag.value is True else [(flag, True)]
        call = calls.training_arguments(self._program)
        return [(call.keyword("use_cpu"), True)] if call and not call.argument("use_cpu") else []

    def _arguments(self, dtype: str) -> list[tuple[Setting, Value]]:
        if call := calls.training_arguments(self._program):
            return [(call.keyword(dtype), True), *self._on_the_cpu(places(self._program), dtype)]
        if call := calls.lightning_trainer(self._program):
            return [(call.keyword("precision"), _LIGHTNING_WORDS[dtype])]
        if key := hydra_argument(self._program, calls.LIGHTNING_TRAINER, "precision"):
            return [(key, _LIGHTNING_WORDS[dtype])]
        call = calls.accelerator(self._program)
        return [(call.keyword("mixed_precision"), dtype)] if call else []

    def _new_lines(self, dtype: str) -> list[Edit]:
        if self._chooses_itself():
            fix = "name it with a {dtype} placeholder or `model.settings.dtype`"
            raise Unwritable(
                f"the program has precision code of its own, but no setting was found; {fix}"
            )
        if _LIBRARIES.intersection(self._program.outline.libraries):
            fix = "pass it from a flag or a constant, and name that in `model.settings.dtype`"
            raise Unwritable(f"the call that takes the trainer's precision was not found; {fix}")
        if not calls.uses_keras(self._program):
            return autocast_edits(self._program, self._device, dtype)
        has_tape = any(name.endswith("GradientTape") for name in self._program.script.used_names())
        if dtype == "fp16" and (has_tape or not calls.keras_methods(self._program, "fit")):
            raise Unwritable("its loss scaling is written only where Keras's fit does all training")
        return _keras_policy(self._program, str(PRECISIONS[dtype].keras_policy))

    def _chooses_itself(self) -> bool:
        return any(_CHOOSES_ITSELF.search(ast.unparse(f.tree)) for f in self._program.files.python)

    def _spelled(self, place: Setting, dtype: str) -> str:
        flag = place.flag if isinstance(place, FlagSetting) else Flag(["-"], place.value, False)
        if calls.LIGHTNING & {*self._program.outline.libraries} and not flag.choices:
            return _LIGHTNING_WORDS[dtype]
        return arguments.spelled(dtype, flag, self._program.script.texts())


def _is_off(place: Setting) -> bool:
    return place.value is False


def _is_open(place: Setting) -> bool:
    """Whether it is a switch that is off, or a choice that could name another precision."""
    is_named = place.value is None or arguments.is_full_precision(place.value)
    return _is_off(place) or is_named or own_name(place) == "amp_dtype"


def _keras_policy(program: KnownProgram, policy: str) -> list[Edit]:
    """In the script itself, after the imports that stand with Keras's, and so before any layer."""
    file = program.script.file and program.files.python_file(str(program.script.file))
    if not file:
        raise Unwritable("the script itself lies outside the root")
    body, imports = file.tree.body, (ast.Import, ast.ImportFrom)
    own = (
        s for s in body if isinstance(s, imports) and re.search("keras|tensorflow", ast.unparse(s))
    )
    if (index := next(map(body.index, own), None)) is None:
        raise Unwritable("the script itself does not import Keras at its top")
    while body[index + 1 :] and isinstance(body[index + 1], imports):
        index += 1
    keras, new = file.module_name("keras", "tensorflow.keras", until=body[index].lineno)
    line = f"{keras}.mixed_precision.set_global_policy({file.quoted(policy)})"
    return [*new, file.insert_after(body[index], "", line)]
