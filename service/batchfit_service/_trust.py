"""Decides what a descriptor that came over HTTP may touch."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchfit import Spec
from batchfit._preflight import preflight
from batchfit_probe.project import is_installed
from batchfit_service._problems import ApiError

# Catalogues also take arguments that read paths or fetch code, so only these pass.
_CATALOGUE_ARGS = {
    "torchvision": (
        "attention_dropout",
        "aux_logits",
        "dropout",
        "image_size",
        "num_classes",
        "stochastic_depth_prob",
        "width_mult",
        "zero_init_residual",
    ),
}


def admit(spec: Spec, allowed: Sequence[Path]) -> Spec:
    """The descriptor with its `root` resolved, if all that it names lies in an allowed folder."""
    sources = spec._sources()
    model = sources["model.source"]
    if not model.is_local:
        names = _CATALOGUE_ARGS[model.scheme]
        for name, value in spec.model.args.items():
            if name not in names or not isinstance(value, int | float):
                fix = f"{model.scheme} takes numbers or booleans for {', '.join(names)}"
                raise _refusal(f"model.args.{name}", f"is not allowed over REST; {fix}")
    local = {key: source for key, source in sources.items() if source.is_local}
    if not local and spec.root == ".":
        preflight(spec)
        return spec
    if not allowed:
        fix = "start the service with --allow-code DIR"
        raise _refusal(next(iter(local), "root"), f"names files on the server; {fix}")
    roots = [_resolve(folder / spec.root) for folder in allowed]
    roots = [root for root in roots if _is_within(root, allowed)]
    if not roots:
        raise _outside("root", spec.root)
    root = next((r for r in roots if all(s.find(r) for s in local.values())), roots[0])
    for key, source in local.items():
        # Judged whether or not it exists, so that the answer reveals nothing about other folders.
        path = source.find(root) if source.is_module else root / source.target
        if path is None or not _is_within(_resolve(path), allowed):
            raise _outside(key, source.target)
    for key, args in (("model.args", spec.model.args), ("dataset.args", spec.dataset.args)):
        for text in _strings(args):
            if not _is_within(_resolve(root / os.path.expanduser(text)), allowed):  # noqa: PTH111
                raise _outside(key, text)
    admitted = preflight(spec.model_copy(update={"root": str(root)}))
    return admitted if local else spec.model_copy(update={"root": "."})


def _resolve(path: Path) -> Path:
    return Path(os.path.realpath(str(path).replace("\0", "")))


def _is_within(path: Path, allowed: Sequence[Path]) -> bool:
    return not is_installed(path) and any(path.is_relative_to(folder) for folder in allowed)


def _strings(value: object) -> Iterator[str]:
    """Any text in a factory's arguments may be used as a path."""
    if isinstance(value, str):
        yield value.replace("\0", "")
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _outside(key: str, name: str) -> ApiError:
    return _refusal(key, f"{name!r} is not under an --allow-code folder; move it into one")


def _refusal(key: str, message: str) -> ApiError:
    return ApiError(403, "not_allowed", f"{key}: {message}")
