"""The spellings accepted for dtypes, devices and sources."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from batchfit._descriptor.bounds import short
from batchfit._descriptor.schemes import PythonScheme, Scheme
from batchfit._descriptor.script_scheme import ScriptScheme
from batchfit_probe import registry
from batchfit_probe.options import OPTIONS

# What a trial may change in a script.
SETTINGS = ("batch_size", "accumulation_steps", "dtype", "learning_rate", *OPTIONS)
# Highest precision first: the order in which ties are broken.
DTYPES = ("fp64", "as-is", "fp32", "tf32", "bf16", "fp16", "bf16-true", "fp16-true")
_GPU_KINDS = ("cuda", "rocm", "xpu", *registry.masks())
DEVICE_KINDS = ("cpu", "mps", "metal", *_GPU_KINDS)
# The variable that chooses among each kind's GPUs.
MASKS = {"cuda": "CUDA_VISIBLE_DEVICES", "rocm": "HIP_VISIBLE_DEVICES", "xpu": "ZE_AFFINITY_MASK"}

_LONG_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_DTYPE_ALIASES = {
    "16-mixed": "fp16",
    "fp16-mixed": "fp16",
    "bf16-mixed": "bf16",
    "mixed-float16": "fp16",
    "mixed-bfloat16": "bf16",
    "16-true": "fp16-true",
    "32-true": "fp32",
    "fp32-true": "fp32",
    "64-true": "fp64",
    "32": "fp32",
    "64": "fp64",
    "double": "fp64",
    "asis": "as-is",
}
_TENSOR_DTYPES = (*_LONG_DTYPES, "int64", "int32", "int16", "int8", "uint8", "bool")
_TENSOR_ALIASES = {short: long for long, short in _LONG_DTYPES.items()} | {
    "float": "float32",
    "long": "int64",
    "int": "int64",
}


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of an error message: the nearest known word, or all of them."""
    known = list(known)
    word = word.lower()[:100]
    swapped = [name for name in known if name != word and sorted(name) == sorted(word)]
    nearest = swapped or difflib.get_close_matches(word, known, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(known)}"


def parse_choice(value: object, known: Iterable[str]) -> str:
    word = str(value).strip().lower()
    if word not in known:
        raise ValueError(f"unknown value {value!r}; {suggest(word, known)}")
    return word


def parse_dtype(value: object) -> str:
    word = str(value).strip().lower().removeprefix("torch.").replace("_", "-")
    if word in ("16", "half"):
        raise ValueError(f"{value!r} is ambiguous; write fp16 (mixed) or fp16-true (cast weights)")
    base, dash, rest = word.partition("-")
    word = _LONG_DTYPES.get(base, base) + dash + rest
    return parse_choice(_DTYPE_ALIASES.get(word, word), DTYPES)


def parse_tensor_dtype(value: object) -> str:
    word = str(value).strip().lower().removeprefix("torch.")
    return parse_choice(_TENSOR_ALIASES.get(word, word), _TENSOR_DTYPES)


def parse_framework(value: str) -> str:
    aliases = {"pytorch": "torch", "keras": "tensorflow", "tf": "tensorflow"}
    return parse_choice(aliases.get(value.strip().lower(), value), ("auto", *registry.backends()))


def parse_runtime(value: str) -> str:
    runtimes = [name for name, backend in registry.backends().items() if backend.compiles]
    return parse_choice(value, ("native", *runtimes))


def parse_device(value: object) -> str:
    """`auto`, `gpu[:N]`, `KIND[:N]`, or else a GPU's name."""
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"expected a device such as cpu, cuda:0 or A100, got {value!r}")
    kind, colon, index = (part.strip() for part in value.lower().partition(":"))
    if kind not in ("auto", "all", "gpu", *DEVICE_KINDS):
        return value.strip()
    if colon and not re.fullmatch(r"[0-9]{1,3}", index):
        raise ValueError(f"expected {kind}:N with a device number, got {value!r}")
    if kind in ("gpu", *_GPU_KINDS):
        return f"{kind}:{int(index or 0)}"
    if colon and int(index):
        raise ValueError(f"{kind} takes no device number; write {kind}")
    return kind


def names_gpu(request: str, name: str) -> bool:
    """By whole words, so that `A10` does not find an A100."""
    wanted, have = (set(re.findall(r"[^\W_]+", text.lower())) for text in (request, name))
    return bool(wanted) and wanted <= have


_SCHEMES = {"python": PythonScheme(), "script": ScriptScheme()}


@dataclass(frozen=True)
class Source:
    """`scheme:target`, or `python:target:factory`."""

    scheme: str
    target: str
    factory: str = ""

    @classmethod
    def parse(
        cls,
        text: str,
        schemes: Collection[str] | None = None,
        guess: Callable[[str], str | None] = lambda text: None,
    ) -> Source:
        """`guess` says what was probably meant by a text that has none of the `schemes`."""
        short(text)
        scheme, colon, target = (part.strip() for part in text.partition(":"))
        scheme = scheme.lower()
        if not text.isprintable():
            raise ValueError(f"{text!r} holds a control character; remove it")
        if scheme == "live" and target:
            return cls(scheme, target)
        if schemes and scheme not in schemes and (hint := guess(text)):
            raise ValueError(f"{text!r} does not say what kind of model it is; {hint}")
        if schemes is not None and not (colon and target):
            raise ValueError(f"{text!r} must start with {' or '.join(s + ':' for s in schemes)}")
        if schemes is not None and scheme not in schemes:
            raise ValueError(f"unknown kind of source {scheme!r}; {suggest(scheme, schemes)}")
        return cls(scheme, *_SCHEMES.get(scheme, Scheme()).parse(target, text))

    def __str__(self) -> str:
        return ":".join(filter(None, (self.scheme, self.target, self.factory)))

    @property
    def is_module(self) -> bool:
        return self._scheme.is_module(self.target)

    @property
    def depends_on_root(self) -> bool:
        """Whether a local source means something else in another folder."""
        return self._scheme.depends_on_root(self.target)

    @property
    def _scheme(self) -> Scheme:
        return _SCHEMES.get(self.scheme, Scheme())

    @property
    def is_local(self) -> bool:
        """Whether this names code or data on disk rather than a catalogue entry."""
        if (catalogue := self.catalogue) is None:
            return self.scheme != "live"
        is_path = self.target.startswith((".", "/", "~")) or self.target.count("/") > 1
        return self.target.endswith(catalogue.suffixes) or (catalogue.takes_folders and is_path)

    @property
    def catalogue(self) -> registry.Catalogue | None:
        return registry.catalogues().get(self.scheme)

    def find(self, root: Path) -> Path | None:
        """The file or folder that a local source names, found without importing anything."""
        candidates = self._scheme.candidates(self.target, root)
        try:
            return next((path for path in candidates if path.exists()), None)
        except OSError:
            return None
