"""Tuning here, without a server."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from batchfit._job import Job
from batchfit._preflight import preflight
from batchfit._report import Report, Trial
from batchfit._spec import Spec


def tune(
    spec: Spec | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    on_trial: Callable[[Trial], None] | None = None,
    **keys: Any,
) -> Report:
    """Measure a model on this machine and recommend a batch size and dtype.

    Example:
        >>> report = tune("torchvision:resnet18", limits={"memory": "4GiB"})
        >>> report.recommendation.batch_size

    Args:
        spec: A descriptor: a file's path, a mapping, a `Spec`, or a model's name.
        on_trial: Called with each trial as it ends.
        **keys: Descriptor keys, which override those in `spec`.

    Returns:
        The report. A model that fails gives `status == "failed"` and an `error`; Ctrl-C gives
        `status == "cancelled"` with what was measured.

    Raises:
        SpecError: The descriptor cannot be used.
    """
    overrides: dict[str, Any] = {}
    for key, value in keys.items():
        if isinstance(value, Mapping):
            overrides |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            overrides[key] = value
    loaded = preflight(Spec.load({} if spec is None else spec, overrides))
    return Job(loaded, on_trial=on_trial).run()
