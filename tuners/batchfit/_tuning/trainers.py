"""A live trainer, as the descriptor keys that it stands for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from batchfit._descriptor import fixed_size
from batchfit._descriptor.kinds import takes
from batchfit._descriptor.kinds.base import Keys
from batchfit._descriptor.kinds.trainer import Trainer
from batchfit._descriptor.spec import Spec
from batchfit._errors import SpecError
from batchfit._process.launcher import Launcher
from batchfit._process.protection.protection import Protection
from batchfit._process.session import ProbeSession
from batchfit._search.objectives import OBJECTIVES
from batchfit._tuning.opening import job_of
from batchfit_probe import registry
from batchfit_probe.protocol.failures import classify
from batchfit_probe.protocol.messages import Failure
from batchfit_probe.serving.step_session import StepSession

_READER = "batchfit_probe.backends.pytorch.trainers.reading:read"
_EFFECTIVE = "limits.effective_batch_size"
_KEEPING_THE_RESULT = [name for name, objective in OBJECTIVES.items() if objective.keeps_result]
_OR_TUNE_THE_BATCH = "to tune the batch itself, pass limits={'effective_batch_size': None}"


class LiveTrainer:
    """`keys` has the caller's dotted keys, over those that the trainer implies."""

    def __init__(self, trainer: Any, keys: Mapping[str, Any], is_resumed: bool) -> None:
        """A report that is resumed has the settings already."""
        keys = dict(keys)
        _refuse_conflicts(trainer, keys)
        try:
            found = registry.resolve(_READER)(
                trainer, keys.pop("model", None), keys.pop("dataset", None)
            )
        except Exception as error:
            raise _without_data(classify(error)) from error
        asked = str(keys.get("objective") or "auto").strip().lower()
        job = {"objective": _default_objective(keys) if asked == "auto" else asked}
        self._found = found
        self._is_auto = asked == "auto"
        # Such an objective goes beyond the trainer's effective batch only with proof.
        self._keeps_result = job["objective"] in _KEEPING_THE_RESULT and not is_resumed
        self._has_stated_size = bool(keys.get("baseline.batch_size"))
        self._is_left_open = is_resumed or _EFFECTIVE in keys
        self._keeps_effective_batch = takes(job, _EFFECTIVE) and not (
            self._is_left_open or self._keeps_result
        )
        if self._keeps_effective_batch and found.accumulation is None:
            cause = "manual optimization cannot keep its effective batch"
            raise SpecError([("trainer", f"{cause}; {_OR_TUNE_THE_BATCH}")])
        settings = {} if is_resumed else _settings(found, job)
        self.keys = {"model": found.setup, "dataset": found.loaders} | settings | keys
        if not found.needs_preparing:
            devices = keys.get("world_size") or found.world_size
            self.keys |= self._effective(found.batch_size, devices)

    def prepare(
        self,
        spec: Spec,
        live: dict[str, Any],
        protection: Protection,
        is_cancelled: Callable[[], bool],
    ) -> Spec:
        """A Lightning data module writes files as it sets itself up, so a guarded probe does that,
        once for all trials. Returns the descriptor with what that showed."""
        if not self._found.needs_preparing:
            return spec

        def watch() -> None:
            if is_cancelled():
                raise KeyboardInterrupt

        copies = Path(next(iter(live["files"].values()))).parent
        live["prepared"] = str(protection.plan.place(copies / "prepared.pt"))
        protection.kept.wants_everything, job = True, job_of(spec, live)
        with (
            Launcher("torch", job, None, protection=protection) as launcher,
            contextlib.closing(ProbeSession(launcher, "cpu", watch)) as session,
        ):
            try:
                session.start(fresh=True)
                batch_size = session.call(StepSession.prepare_data, job)
            except Failure as failure:
                raise _without_data(failure) from None
        return Spec.load(spec, self._effective(batch_size, spec.world_size))

    def _effective(self, batch_size: int | None, devices: int) -> dict[str, object]:
        lacks_size = self._keeps_result and batch_size is None and not self._has_stated_size
        if lacks_size and self._is_left_open and self._is_auto:
            # Without a batch size there is no recipe to keep.
            return {"objective": "throughput", "baseline.accumulation_steps": None}
        if not (self._keeps_effective_batch or lacks_size):
            return {}
        if batch_size is None:
            cause = "its batches have no one size to keep"
            raise SpecError([("trainer", f"{cause}; {_OR_TUNE_THE_BATCH}")])
        return {_EFFECTIVE: batch_size * self._found.accumulation * int(devices)}


def _default_objective(keys: Mapping[str, Any]) -> str:
    """One fixed size is only measured."""
    sizes = {keys.get(key) for key in fixed_size.KEYS}
    return "training_time" if None in sizes or len(sizes) > 1 else "throughput"


def _refuse_conflicts(trainer: Any, keys: Mapping[str, Any]) -> None:
    given = {**keys, "mode": None} if keys.get("mode") == "train" else keys
    problems = list(Trainer().refusals(given))
    if not registry.framework_of(trainer):
        kind = type(trainer).__name__
        problems.append(("trainer", f"is a {kind}; pass a transformers or Lightning Trainer"))
    if problems:
        raise SpecError(problems)


def _without_data(failure: Failure) -> SpecError:
    cause = failure.message if failure.code else f"could not give its data: {failure.message}"
    return SpecError([("trainer", cause)])


def _settings(found: Any, job: Keys) -> dict[str, Any]:
    kind, index = found.device.type, found.device.index or 0
    settings = {
        "framework": "torch",
        # Its step is the user's by definition.
        "model.allow_unused": True,
        "device": kind if kind in ("cpu", "mps") else f"gpu:{index}",
        "dtypes": [found.dtype],
        "baseline.dtype": found.dtype,
        "compile": found.is_compiled,
        "world_size": found.world_size,
        "baseline.accumulation_steps": found.accumulation,
    }
    # A race refuses several devices itself, with its reason.
    return {k: v for k, v in settings.items() if k == "world_size" or takes(job, k)}
