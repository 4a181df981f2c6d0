"""What one step of a model is. Each framework has a class for each kind of step that it can run."""

from __future__ import annotations

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

from batchfit_probe.backends import record
from batchfit_probe.interfaces import Device
from batchfit_probe.numerics.precision import Precision
from batchfit_probe.project import advice
from batchfit_probe.project.project import Project
from batchfit_probe.protocol.job import Job
from batchfit_probe.protocol.messages import Failure, refusal
from batchfit_probe.registry import framework_of_package

# The rate does not change a step's cost; a tiny one keeps a repeated batch from being learnt,
# which would slow a CPU down with denormal gradients.
LEARNING_RATE = 1e-6

# What a step gave, as any structure of tensors under each of `outputs`, `loss` and `gradients`.
Results = dict[str, Any]
# What a function of the outputs and targets calls its first argument; one of the model does not.
_CRITERIONS_FIRST = re.compile(r"input|out(put)?s?|pred\w*|logits?|scores?|y_(true|pred|hat)")


class Context(NamedTuple):
    """What a model is built for."""

    job: Job
    project: Project
    device: Device
    precision: Precision
    # Of the first trial, for steps that set a loop up as they are made.
    batch_size: int = 1
    accumulation: int = 1


class Steps(ABC):
    """One kind of step, on one built model. Batches are on the device."""

    # Set once outputs were trained against zero, for want of targets.
    has_stand_in_loss = False
    # The value of `mode` that it serves.
    mode: ClassVar[str]
    trains: ClassVar[bool] = False
    # Whether `evaluate` leaves the weights alone, so that two runs can be compared.
    repeatable = True
    # The latest loss, or without training the latest outputs.
    result: Any = None
    accumulating = False
    # Whether a step leaves something for the next, which then needs a batch of the same size.
    keeps_state = False
    # False where the optimizer is ours, with a rate that is only for timing.
    has_own_optimizer = True
    # The user's `loss`: either a function of the model and the batch, or of outputs and targets.
    _own_loss: Any = None
    _criterion: Any = None

    def __init__(self, model: Any, context: Context) -> None:
        """Takes a model as its source built it, and brings it into the precision and onto the
        device."""
        self.model, self.precision = model, context.precision
        self._job, self._project = context.job, context.project
        if self.trains and ":" in self._job["loss"]:
            named: Any = self._project.function(self._job["loss"])
            named = named() if inspect.isclass(named) else named
            setattr(self, "_criterion" if _is_criterion(named) else "_own_loss", named)

    @classmethod
    def takes(cls, model: Any) -> bool:
        """False where another class of the same mode should run this model."""
        return True

    def begin(self, precision: Precision, accumulating: bool, shapes_vary: bool) -> None:
        """Start a trial."""
        self.precision, self.accumulating = precision, accumulating
        self._is_warm = False

    def warm_up(self, batch: Any) -> bool:
        """See `Workload.warm_up_step`. The last one is followed by the audit."""
        with advice.advising(lambda message: self._next_step(message, batch)):
            if is_warm := self._warm_up(batch):
                self._audit(batch)
        return is_warm

    def called(self, batch: Any) -> dict[str, Any] | None:
        """How the warm-up's steps were called: the fields of the report's `Step`."""
        return None

    def _audit(self, batch: Any) -> None:  # noqa: B027
        """Warn of, or refuse, a step that leaves out work which the user's probably does."""

    def _next_step(self, message: str, batch: Any) -> str:
        """What to do about an error of the model."""
        fix = advice.for_batch(message, self._job)
        return f"The batch is {record.shown(batch)}. {fix}" if fix else self._how_to_call(batch)

    def _how_to_call(self, batch: Any) -> str:
        fix = "If the model takes another form, return that from `dataset.batch`."
        return f"The batch is {record.shown(batch)}. {fix}"

    def _called_by_own_loss(self, batch: Any) -> dict[str, Any]:
        name = self._job["loss"].rpartition(":")[2]
        call = f"{name}(model, {record.shown(batch)})"
        code = "loss_fn(model, batch)"
        return {"call": call, "batch": record.form_of(batch), "loss": name, "loss_code": code}

    def _warm_up(self, batch: Any) -> bool:
        """By default the second step finds everything in place."""
        self.compute(batch)
        self.update()
        was_warm, self._is_warm = self._is_warm, True
        return was_warm

    @abstractmethod
    def compute(self, batch: Any) -> None:
        """See `Workload.compute`. It sets `result`."""

    def update(self) -> None:  # noqa: B027
        """See `Workload.update`."""

    @abstractmethod
    def evaluate(self, batch: Any, loss_scale: float) -> Results:
        """All that one step gives, its gradients unscaled, without an update if `repeatable`."""

    def latest(self) -> Results:
        """What must be finite after the latest step."""
        return {"loss" if self.trains else "outputs": self.result}

    def optimizers(self) -> list[Any]:
        """For the options that change them."""
        return []

    def count_tokens(self, host_batch: Any) -> int | None:
        """What a step on this batch counts besides its samples; see `Workload.tokens`."""
        return None

    def release(self) -> None:
        """End a trial, and drop all that its steps allocated."""
        self.result = None

    def _own_optimizer(self, *class_arguments: Any) -> Any:
        """What the user's `optimizer` function makes of the model. One of the framework's
        optimizer classes, or a partial of one, gets `class_arguments` instead."""
        make = self._project.function(self._job["optimizer"])
        package = str(getattr(make, "func", make).__module__).partition(".")[0]
        takes_weights = [*inspect.signature(make).parameters][:1] == ["params"]
        is_class = takes_weights or framework_of_package(package)
        return make(*class_arguments) if is_class else make(self.model)


def few_samples(job: Job, wanted: int) -> int:
    """For a batch that the probe runs on its own account: the nearest size within the limits."""
    limits = job["limits"]
    step = limits["multiple_of"]
    rounded_up = -(-max(wanted, limits["min_batch_size"]) // step) * step
    return min(rounded_up, limits["max_batch_size"] // step * step)


def _is_criterion(loss: Callable[..., Any]) -> bool:
    method = getattr(loss, "forward", None) or getattr(loss, "construct", loss)
    names = [*inspect.signature(method).parameters, "", ""]
    if names[0] in ("model", "net", "module") or names[1] == "batch":
        return False
    return method is not loss or bool(_CRITERIONS_FIRST.fullmatch(names[0]))


def nothing_to_train() -> Exception:
    return refusal("bad_model", "the model has nothing to train; use `mode: infer`")


def needs_targets(loss: str = "cross_entropy") -> Exception:
    fix = "set `dataset.classes`, add them to the data, or use `loss: mse`"
    return refusal("bad_loss", f"{loss} needs targets; {fix}")


def not_a_scalar(loss: Any) -> Exception:
    found = f"shape {list(loss.shape)}" if hasattr(loss, "shape") else type(loss).__name__
    return refusal("bad_loss", f"the loss must be a scalar tensor, not {found}")


def did_not_run(precision: Precision, seen: Iterable[str]) -> Exception:
    ran = ", ".join(sorted(seen)) or "no floating-point type"
    return Failure("unsupported", f"{precision.name} was asked for, but the model ran in {ran}")
