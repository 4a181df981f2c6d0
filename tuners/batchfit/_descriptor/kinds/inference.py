"""Running a model once on each batch."""

from __future__ import annotations

from batchfit._descriptor.kinds.base import Mode


class InferenceMode(Mode):
    """`mode: infer`."""

    name = "inference"
    when = {"mode": "^infer$"}
